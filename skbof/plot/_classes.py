"""Validation of the class labels that are passed to a plot."""

import numpy as np


def get_class_index(parameter_name: str, label: object, classes: np.ndarray) -> int:
    """Return the index of ``label`` in ``classes``, or raise a ValueError if it is absent."""
    class_labels = classes.tolist()
    if isinstance(label, np.ndarray) or label not in class_labels:
        raise ValueError(
            f"{parameter_name} must be one of the model's classes {class_labels}, got {label!r}."
        )
    return class_labels.index(label)
