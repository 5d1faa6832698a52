"""Classifiers of feature vectors and of images."""

from skbof.classify._boosting.trees import accumulate_leaf_values as accumulate_leaf_values
from skbof.classify._evidence import Evidence as Evidence
from skbof.classify._evidence import compute_evidence as compute_evidence
from skbof.classify.boosting import BoostedTreesClassifier
from skbof.classify.boosting import disable_calibration as disable_calibration
from skbof.classify.image import ImageClassifier
from skbof.classify.image import fit_classifier_and_embed as fit_classifier_and_embed
from skbof.classify.svm import LinearSVM

__all__ = ["BoostedTreesClassifier", "ImageClassifier", "LinearSVM"]
