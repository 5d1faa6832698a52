"""Spatial verification: keypoint matching, transform estimation and inlier tests."""
