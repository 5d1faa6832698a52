"""Random inputs, and slow NumPy reference implementations that share no code with the kernels."""

import numpy as np
from scipy.special import softmax

DTYPES = ["?", "u1", "i1", "u2", ">u2", "i2", "i4", "i8", "u8", "f2", "f4", ">f4", "f8"]


def randomize_memory_layout(array, rng):
    """Return the values of ``array`` in a randomly chosen memory layout."""
    layouts = [
        array,
        np.asfortranarray(array),
        array[::-1].copy()[::-1],  # Negative stride.
        array.repeat(2, axis=-1)[..., ::2],  # Non-contiguous.
        # Unaligned and read-only.
        np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
    ]
    return layouts[rng.integers(len(layouts))]


def make_random_pixels(rng, shape, dtype=None):
    """Return an array with a random range of values and, by default, a random dtype."""
    dtype = np.dtype(dtype or rng.choice(DTYPES))
    if dtype.kind == "f":
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3)).astype(dtype)
    # A small range gives many gradients that lie exactly on an axis or a diagonal.
    high = 2 if dtype.kind == "b" else min(rng.choice([3, 256, 65536]), np.iinfo(dtype).max)
    low = -high * (dtype.kind == "i")
    return rng.integers(low, high, shape).astype(dtype)


def compute_triangular_weights(distances, radius=1):
    return np.maximum(1 - np.abs(distances) / radius, 0)


def interpolate_circular_bins(fractional_bins, n_bins):
    """Return the linear interpolation weights (..., n_bins) of a circular histogram."""
    distances = fractional_bins[..., None] % n_bins - np.arange(n_bins)
    return sum(compute_triangular_weights(distances + period * n_bins) for period in (-1, 0, 1))


def compute_cell_means(image, x, y, patch_size):
    """Return the triangular-weighted means (4, 4, C) of the cells of a patch of ``image``."""
    cell_centers = np.c_[[-1.5, -0.5, 0.5, 1.5]]
    height, width, _ = image.shape
    row_weights = compute_triangular_weights(
        (np.arange(height) - y) * 4 / patch_size - cell_centers
    )
    column_weights = compute_triangular_weights(
        (np.arange(width) - x) * 4 / patch_size - cell_centers
    )
    sums = np.einsum("iy,jx,yxc->ijc", row_weights, column_weights, image, optimize=True)
    return sums / np.outer(row_weights.sum(axis=1), column_weights.sum(axis=1))[..., None]


def compute_hog_cells(image, orientations, cell_shape, signed, interpolate, gradient):
    """Return the unnormalised cell histograms (rows, columns, orientations)."""
    image = np.atleast_3d(image).astype(float)
    gy, gx = np.gradient(image, axis=(0, 1))
    if gradient == "central":
        gy *= 2
        gx *= 2
        gy[[0, -1]] = 0
        gx[:, [0, -1]] = 0
    dominant_channels = (gx**2 + gy**2).argmax(axis=2)[..., None]
    gy = np.take_along_axis(gy, dominant_channels, 2)[..., 0]
    gx = np.take_along_axis(gx, dominant_channels, 2)[..., 0]
    fractional_bins = np.degrees(np.arctan2(gy, gx)) * orientations / (360 if signed else 180)
    if interpolate:
        bin_weights = interpolate_circular_bins(fractional_bins - 0.5, orientations)
    else:
        bin_indices = np.floor(fractional_bins + 1e-12).astype(int) % orientations
        bin_weights = np.eye(orientations)[bin_indices]
    votes = bin_weights * np.hypot(gx, gy)[..., None]
    windows = []
    for length, cell_size in zip(image.shape[:2], cell_shape, strict=True):
        centers = np.arange(length // cell_size)[:, None] * cell_size + (cell_size - 1) / 2
        distances = np.arange(length) - centers
        if interpolate:
            window = compute_triangular_weights(distances, cell_size)
        else:
            window = abs(distances) < cell_size / 2
        windows.append(window / cell_size)
    return np.einsum("iy,jx,yxb->ijb", *windows, votes, optimize=True)


def compute_dense_sift(plane, patch_size, step, root):
    """Return the float descriptors and (x, y) centres of the patches of ``plane``, in [0, 1]."""
    gy, gx = np.gradient(plane)
    fractional_bins = np.arctan2(-gy, gx) * 8 / (2 * np.pi)
    votes = interpolate_circular_bins(fractional_bins, 8) * np.hypot(gx, gy)[..., None]
    cell_size = patch_size / 4
    offsets = np.arange(1 - np.ceil(cell_size), np.ceil(cell_size))
    window_means = [
        np.exp(-(((k - 1.5) * cell_size + offsets) ** 2) / (8 * cell_size**2)).mean()
        for k in range(4)
    ]

    def compute_pooling_weights(start, length):
        distances = np.arange(length) - start - cell_size * np.arange(4)[:, None]
        weights = compute_triangular_weights(distances, cell_size)
        return weights / weights.sum(axis=1, keepdims=True) * np.c_[window_means]

    height, width = plane.shape
    descriptors = []
    centers = []
    for y in range(0, int(np.floor(height - 3 * cell_size - 1)) + 1, step):
        pooled_rows = np.tensordot(compute_pooling_weights(y, height), votes, 1)
        for x in range(0, int(np.floor(width - 3 * cell_size - 1)) + 1, step):
            column_weights = compute_pooling_weights(x, width)
            vector = np.einsum("jx,ixb->ijb", column_weights, pooled_rows).ravel()
            if np.linalg.norm(vector) > 1e-6:
                vector = np.minimum(vector / np.linalg.norm(vector), 0.2)
                vector = np.sqrt(vector / vector.sum()) if root else vector / np.linalg.norm(vector)
            descriptors.append(np.minimum(512 * vector, 255))
            centers.append((x + 1.5 * cell_size, y + 1.5 * cell_size))
    return np.reshape(descriptors, (-1, 128)), np.reshape(centers, (-1, 2))


def find_nearest_words(X, codebook):
    """Return the index of the nearest row of ``codebook`` for each row of ``X``."""
    X = np.asarray(X, float)
    codebook = np.asarray(codebook, float)
    return np.array([((codebook - x) ** 2).sum(axis=1).argmin() for x in X], int)


def normalize_l2(vector):
    return vector / (np.linalg.norm(vector) or 1)


def encode_vlad(X, codebook):
    """Return the intra-normalised VLAD vector of the descriptors ``X``."""
    assignments = find_nearest_words(X, codebook)
    residual_sums = [(X[assignments == k] - word).sum(axis=0) for k, word in enumerate(codebook)]
    return normalize_l2(np.ravel([normalize_l2(residual) for residual in residual_sums]))


def encode_fisher_vector(X, weights, means, variances):
    """Return the power- and L2-normalised Fisher vector of ``X`` under a diagonal GMM."""
    z = (X[:, None] - means) / np.sqrt(variances)
    posteriors = softmax(np.log(weights) - (z**2 + np.log(variances)).sum(axis=2) / 2, axis=1)
    posteriors = np.where(posteriors > 1e-4, posteriors, 0)[..., None]
    mean_gradients = (posteriors * z).sum(axis=0) / np.sqrt(weights)[:, None]
    variance_gradients = (posteriors * (z**2 - 1)).sum(axis=0) / np.sqrt(2 * weights)[:, None]
    vector = np.ravel([mean_gradients, variance_gradients])
    return normalize_l2(np.sign(vector) * np.sqrt(np.abs(vector)))
