"""Image matching, image retrieval and near-duplicate detection."""

from skbof.search._near_duplicates.graph import DuplicateGraph
from skbof.search.duplicates import classify_pairs, duplicate_groups, find_duplicates, scan_images
from skbof.search.index import ImageIndex
from skbof.search.matching import Matches, match_images

__all__ = [
    "DuplicateGraph",
    "ImageIndex",
    "Matches",
    "classify_pairs",
    "duplicate_groups",
    "find_duplicates",
    "match_images",
    "scan_images",
]
