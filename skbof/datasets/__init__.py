"""Loaders for image directories, annotation files, single images and a bundled data set."""

from skbof.datasets._annotations import load_annotations, save_annotations
from skbof.datasets._annotations.coco_writer import write_coco_dataset as write_coco_dataset
from skbof.datasets._annotations.subsets import SubsetError as SubsetError
from skbof.datasets._annotations.subsets import select_items as select_items
from skbof.datasets._directories import list_images, load_image_folder
from skbof.datasets._layout import discover_layout as discover_layout
from skbof.datasets._listing import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from skbof.datasets._reading import check_images, read_image
from skbof.datasets._textures import load_textures

__all__ = [
    "check_images",
    "list_images",
    "load_annotations",
    "load_image_folder",
    "load_textures",
    "read_image",
    "save_annotations",
]
