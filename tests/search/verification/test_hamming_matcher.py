import numpy as np
import pytest

from skbof.search._verification.hamming_matcher import match_binary_codes


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("n_first", "n_second"), [(70, 45), (1, 1), (0, 5), (5, 0), (17, 200), (300, 260)]
)
def test_match_binary_codes_matches_brute_force(n_first, n_second):
    rng = np.random.default_rng(0)
    first = rng.integers(2**64, size=n_first, dtype=np.uint64)
    second = rng.integers(2**64, size=n_second, dtype=np.uint64)
    expected = []
    if n_first and n_second:
        distances = np.bitwise_count(first[:, None] ^ second)
        pairs_by_second_index = {}
        for i, j in enumerate(distances.argmin(axis=1)):
            if distances[i, j] == distances[:, j].min():
                pairs_by_second_index.setdefault(j, (i, j))
        expected = sorted(pairs_by_second_index.values(), key=lambda pair: distances[pair])
    assert list(zip(*match_binary_codes(first, second), strict=True)) == expected
