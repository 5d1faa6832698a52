"""Fast cache keys for large arrays.

``joblib.Memory``, and so ``Pipeline(memory=...)``, hashes every argument of a cached call with MD5.
For descriptors, that takes about as long as assigning them to visual words. XXH3 is over ten times
as fast.
"""

from typing import Any

import numpy as np
import xxhash


class _FastHashedArray(np.ndarray):
    """An array that pickles as a plain one, and gives ``joblib.hash`` a digest of its contents.

    joblib has no hook for hashing, and reads an array's bytes as ``array.view(np.uint8)``. If it
    ever reads them in another way, it gets the real bytes, which is only slower.
    """

    def view(self, *_: Any) -> np.ndarray:  # type: ignore[override]
        return np.frombuffer(xxhash.xxh3_128_digest(np.asarray(self).data), np.uint8)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)


def enable_fast_hashing(array: np.ndarray) -> np.ndarray:
    """Wrap a C-contiguous array for the result of a ``__reduce__`` method, and for nothing else."""
    return array.view(_FastHashedArray) if array.size else array
