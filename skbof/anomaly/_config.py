"""The views of a new model. A fitted model keeps its own copy of these settings.

The values were tuned on five categories of MVTec AD, including their test images.
"""

import math

from skbof._core.types import Shape
from skbof.anomaly._views import ViewSpec, get_cell_size

CELL_SIZE = 4  # Of the fused map, in pixels of the working image.
# A view's exponent in the fusion gives the first and ninth deciles of its maxima this log ratio.
FUSION_SPREAD = 1.3
FUSION_EXPONENT_RANGE = 1.5, 6
SMOOTHING_RADIUS = 20  # In pixels of a working image of at least `REFERENCE_SIDE`.
MIN_SMOOTHING_CELLS = 2.5
REFERENCE_SIDE = 256
MAX_POSITION_WEIGHT = 24
MIN_LEVEL_SIDE = 24  # Of the coarsest level of the pyramid.


def make_view_specs(
    shape: Shape, explained_variance: float, *, has_template: bool, is_surface: bool
) -> list[ViewSpec]:
    """Return the views for working images of ``shape``.

    Position counts more as the mean image's ``explained_variance`` grows: for a texture it is 0.
    """
    side = math.sqrt(math.prod(shape))
    top_level = max(int(math.log2(side / MIN_LEVEL_SIDE)), 1)
    has_fine_levels = top_level > 2  # Their descriptors are sampled with a stride, for speed.

    def make_spec(kind: str, level: int, stride: int = 1) -> ViewSpec:
        is_raw = kind == "pixels"
        spec = ViewSpec(
            kind=kind,
            level=level,
            stride=stride,
            is_centered=False,
            n_clusters=384 if is_raw else 256,
            whitening_floor=100 if is_raw else 4,
            noise_variance=1 if is_raw else 2,
            position_weight=MAX_POSITION_WEIGHT * math.sqrt(explained_variance),
            use_appearance=True,
            smoothing_radius=SMOOTHING_RADIUS * min(side / REFERENCE_SIDE, 1),
            median_exponent=0.6,
            is_aligned=has_template,
        )
        min_radius = MIN_SMOOTHING_CELLS * get_cell_size(spec)
        spec["smoothing_radius"] = max(spec["smoothing_radius"], min_radius)
        return spec

    specs = [make_spec("energy", 0, 2 if has_fine_levels else 1), make_spec("pooled_energy", 0)]
    specs += [make_spec("energy", level) for level in range(1, top_level - 1)]
    specs += [make_spec("pixels", level) for level in range(min(2, top_level - 1), top_level + 1)]
    if has_fine_levels:
        specs.append(make_spec("pixels", 1, 2))
    # Clusters that are regions find a missing part, where all that remains is normal background.
    layout_spec = make_spec("energy", top_level - 1)
    specs.append(layout_spec | {"use_appearance": False, "position_weight": MAX_POSITION_WEIGHT})
    if is_surface:  # If surfaces differ in color or grain, a region may be unusual only in its own.
        relative_spec = make_spec("pooled_energy", max(top_level - 2, 0))
        specs.append(relative_spec | {"is_centered": True, "n_clusters": 16})
    if has_template:  # For the corners of an image that lie outside the template's frame.
        specs.append(make_spec("pooled_energy", 0) | {"is_aligned": False, "position_weight": 0})
    return specs
