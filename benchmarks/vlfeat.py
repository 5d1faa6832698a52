"""ctypes bindings for VLFeat's dense SIFT and Fisher vectors, from Debian's libvlfeat1."""

import ctypes
import ctypes.util
from ctypes import POINTER, c_float, c_int, c_size_t, c_void_p

import numpy as np

VL_TYPE_FLOAT = 1
VL_FISHER_FLAG_IMPROVED = 3
LIBRARY_PATH = ctypes.util.find_library("vl")


class DsiftFilter(ctypes.Structure):
    """The leading fields of VlDsiftFilter. Its accessors are inline, so they are not exported."""

    _fields_ = (
        ("shape_steps_bounds_geometry", c_int * 13),
        ("use_flat_window", c_int),
        ("window_size", ctypes.c_double),
        ("n_frames", c_int),
        ("descriptor_size", c_int),
        ("frames", c_void_p),
        ("descriptors", POINTER(c_float)),
    )


if LIBRARY_PATH:
    vl = ctypes.CDLL(LIBRARY_PATH)
    vl.vl_dsift_new_basic.restype = POINTER(DsiftFilter)
    vl.vl_set_num_threads(c_size_t(1))


def get_pointer(array):
    return array.ctypes.data_as(c_void_p)


def extract_dense_sift(images, patch_size, step):
    """Return float descriptors for each image, on a grid whose first cell is centred on (0, 0)."""
    descriptor_arrays = []
    dsift = None
    filter_shape = None
    for image in images:
        if image.shape != filter_shape:
            if dsift:
                vl.vl_dsift_delete(dsift)
            filter_shape = image.shape
            height, width = filter_shape
            dsift = vl.vl_dsift_new_basic(width, height, step, patch_size // 4)
            dsift.contents.use_flat_window = 1
        pixels = np.ascontiguousarray(image, np.float32)
        vl.vl_dsift_process(dsift, get_pointer(pixels))
        output_shape = dsift.contents.n_frames, 128
        descriptors = np.ctypeslib.as_array(dsift.contents.descriptors, output_shape)
        descriptor_arrays.append(descriptors.copy())
    vl.vl_dsift_delete(dsift)
    return descriptor_arrays


def compute_fisher_vector(descriptors, weights, means, variances):
    descriptors = np.ascontiguousarray(descriptors, np.float32)
    weights = np.ascontiguousarray(weights, np.float32)
    means = np.ascontiguousarray(means, np.float32)
    variances = np.ascontiguousarray(variances, np.float32)
    fisher_vector = np.empty(2 * means.size, np.float32)
    n_components, n_features = means.shape
    vl.vl_fisher_encode(
        get_pointer(fisher_vector),
        VL_TYPE_FLOAT,
        get_pointer(means),
        c_size_t(n_features),
        c_size_t(n_components),
        get_pointer(variances),
        get_pointer(weights),
        get_pointer(descriptors),
        c_size_t(len(descriptors)),
        VL_FISHER_FLAG_IMPROVED,
    )
    return fisher_vector
