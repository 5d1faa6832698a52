# The public names. lazy_loader reads this file at run time, and requires relative imports.

from . import datasets as datasets
from . import metrics as metrics
from ._persistence import load_model as load_model
from ._persistence import save_model as save_model
from .anomaly import AnomalyDetector as AnomalyDetector
from .audit import AuditReport as AuditReport
from .audit import audit_images as audit_images
from .batch import BatchTransformer as BatchTransformer
from .boxes import Boxes as Boxes
from .classify import BoostedTreesClassifier as BoostedTreesClassifier
from .classify import ImageClassifier as ImageClassifier
from .classify import LinearSVM as LinearSVM
from .color import ColorPatchExtractor as ColorPatchExtractor
from .color import CovarianceTransformer as CovarianceTransformer
from .color import IntensityTransformer as IntensityTransformer
from .descriptors import DescriptorSets as DescriptorSets
from .detection import HOGDetector as HOGDetector
from .detection import ObjectDetector as ObjectDetector
from .embedding import ImageEmbedder as ImageEmbedder
from .encoding import BoFEncoder as BoFEncoder
from .encoding import FisherEncoder as FisherEncoder
from .encoding import MirrorFold as MirrorFold
from .encoding import VLADEncoder as VLADEncoder
from .hog import HOGTransformer as HOGTransformer
from .naive_bayes import MultinomialLogNB as MultinomialLogNB
from .presets import make_image_classifier as make_image_classifier
from .regression import ImageRegressor as ImageRegressor
from .search import ImageIndex as ImageIndex
from .search import Matches as Matches
from .search import duplicate_groups as duplicate_groups
from .search import find_duplicates as find_duplicates
from .search import match_images as match_images
from .sift import SIFTExtractor as SIFTExtractor

__version__: str
