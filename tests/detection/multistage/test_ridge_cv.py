import numpy as np
import pytest
from numpy.testing import assert_allclose

from skbof.detection._multistage.ridge_cv import RegressionData, solve_out_of_fold


@pytest.mark.parametrize("row_count", [4, 40], ids=["dual", "primal"])
def test_solve_out_of_fold_matches_normal_equations(row_count):
    rng = np.random.default_rng(2)
    features = rng.random((3, row_count, 20), np.float32)
    targets = rng.random((3, row_count, 2), np.float32)
    row_mask = np.arange(row_count) > 0
    folds = [[RegressionData(features[fold], targets[fold], row_mask)] for fold in range(3)]
    weights = solve_out_of_fold(folds, (3,), n_jobs=1)
    X = np.vstack(features[1:, row_mask])
    Y = np.vstack(targets[1:, row_mask])
    assert_allclose(weights[0, 0], np.linalg.solve(X.T @ X + 3 * np.eye(20), X.T @ Y), atol=1e-5)
