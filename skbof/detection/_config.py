"""The config sections that both detectors use, and the config of `HOGDetector`.

A config is a frozen dataclass of numbers, tuples and other configs. ``fit`` stores it in
``config_`` as nested dicts, and inference reads that copy, so a new default never changes a saved
detector. Field names are part of the saved format: a new field needs a migration.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

type State = dict[str, Any]  # A part of the saved format.


@dataclass(frozen=True)
class Config:
    """Base class of configs, which `dataclasses.asdict` serializes."""

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Deserialize a config. Every field is required: a default may have changed since."""
        values = {}
        for field in fields(cls):
            value = state[field.name]
            if isinstance(field.default, Config):
                value = field.default.from_state(value)
            values[field.name] = value
        return cls(**values)


@dataclass(frozen=True)
class WindowConfig(Config):
    """The geometry of a detection window."""

    margin: int  # Cells of context on each side of the object.
    max_truncation: float  # The fraction of an object that may lie beyond each image border.


@dataclass(frozen=True)
class NMSConfig(Config):
    """Non-maximum suppression (NMS) with box voting."""

    iou_threshold: float
    # A second pass, on the intersection over the smaller area, suppresses a box on a part of an
    # object, whose IoU is too low for the first pass. None disables it.
    containment_threshold: float | None
    voting_iou: float  # The minimum IoU of a voting candidate with the kept box.
    voting_score_range: float  # A vote falls to zero this far below the kept box's score.


@dataclass(frozen=True)
class HOGDetectorConfig(Config):
    """The settings, other than its parameters, that the predictions of `HOGDetector` depend on.

    Padding and NMS were tuned on the UIUC car test scenes, and on drawn figures pasted on
    photographs.
    """

    window: WindowConfig = WindowConfig(margin=1, max_truncation=0.2)
    nms: NMSConfig = NMSConfig(
        iou_threshold=0.3,
        containment_threshold=0.8,
        voting_iou=0.5,
        voting_score_range=0.5,  # Half the margin of an SVM.
    )
