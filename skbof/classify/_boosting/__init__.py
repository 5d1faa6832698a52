"""Feature binning, tree growing and calibration for BoostedTreesClassifier."""
