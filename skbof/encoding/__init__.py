"""Feature encoding: aggregate the local descriptors of each image into one vector."""

from skbof.encoding._approximate import CoarseQuantizer as CoarseQuantizer
from skbof.encoding._approximate import fit_coarse_quantizer as fit_coarse_quantizer
from skbof.encoding._approximate import make_approximate_finder as make_approximate_finder
from skbof.encoding._approximate import split_held_out as split_held_out
from skbof.encoding._base import Encoder as Encoder
from skbof.encoding._kmeans import fit_kmeans as fit_kmeans
from skbof.encoding._nearest import find_nearest_words as find_nearest_words
from skbof.encoding._nearest import make_word_finder as make_word_finder
from skbof.encoding._projection import fit_pca as fit_pca
from skbof.encoding._search.brute_force import WordFinder as WordFinder
from skbof.encoding._search.brute_force import find_two_nearest as find_two_nearest
from skbof.encoding._sketch import SKETCH_SIZE as SKETCH_SIZE
from skbof.encoding.bof import BoFEncoder
from skbof.encoding.fisher import FisherEncoder
from skbof.encoding.fold import MirrorFold
from skbof.encoding.vlad import VLADEncoder

__all__ = ["BoFEncoder", "FisherEncoder", "MirrorFold", "VLADEncoder"]
