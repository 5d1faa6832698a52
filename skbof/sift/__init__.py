"""SIFT descriptors, sampled on a dense grid or at detected keypoints."""

from skbof.sift._descriptor import DESCRIPTOR_LENGTHS as DESCRIPTOR_LENGTHS
from skbof.sift._interface import check_extractor_parameters as check_extractor_parameters
from skbof.sift._interface import compute_working_shapes as compute_working_shapes
from skbof.sift._interface import get_descriptor_length as get_descriptor_length
from skbof.sift._interface import map_keypoint_features as map_keypoint_features
from skbof.sift._invariance import make_flip_permutations as make_flip_permutations
from skbof.sift.extractor import SIFTExtractor

__all__ = ["SIFTExtractor"]
