import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from estimator_contract import EstimatorContract
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer

from skbof import HOGTransformer
from skbof.plot import compute_evidence, plot_evidence
from skbof.regression import ImageRegressor

HOG_VIEWS = [("hog", HOGTransformer(resize=(32, 32), cells_per_block=(1, 1)))]


def make_table_regressor():
    views = [
        ("signal", FunctionTransformer(lambda X: X[:, :5])),
        ("noise", FunctionTransformer(lambda X: X[:, 5:])),
    ]
    return ImageRegressor(views, random_state=0)


def draw_spots(n_images):
    """Return black images with white spots in their left half, and the number of spots in each."""
    is_spot = np.random.default_rng(0).random((n_images, 4, 4)) < [0.5, 0.5, 0, 0]
    spot = np.pad(np.full((4, 4), 255, np.uint8), 2)
    return np.kron(is_spot, spot), is_spot.sum(axis=(1, 2))


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).normal(size=(400, 30))


def test_targets_of_any_scale_are_fitted_and_extrapolated(table):
    Y = np.c_[1e9 + 1e3 * table[:, 0], 1e-9 * table[:, 1], np.full(400, 3)]
    is_train = table[:, 0] < 0.5
    model = make_table_regressor().fit(table[is_train], Y[is_train])
    predictions = model.predict(table[~is_train])
    assert r2_score(Y[~is_train], predictions, multioutput="raw_values").min() > 0.98
    assert model.cv_predictions_.shape == Y[is_train].shape


def test_view_weights_suppress_noise_view():
    X = np.random.default_rng(0).normal(size=(80, 200))
    model = make_table_regressor().fit(X, X[:, 0] + 0.3 * X[:, 1] ** 2)
    assert model.view_weights_["signal"] > 0.7


def test_saturating_target_gets_logistic_link(table):
    y = (4 * table[:, 0]).clip(-2, 3)
    model = make_table_regressor().fit(table[:200], y[:200])
    assert_array_equal(model.bounds_, [[-2, 3]])
    linear_score = LinearRegression().fit(table[:200, :5], y[:200]).score(table[200:, :5], y[200:])
    assert model.score(table[200:], y[200:]) > linear_score + 0.05
    assert r2_score(y[:200], model.cv_predictions_) > linear_score + 0.05


def test_sample_weight_discounts_corrupted_targets(table):
    is_corrupted = np.arange(200) % 2 == 0
    y = np.where(is_corrupted, -table[:200, 0], table[:200, 0])
    model = make_table_regressor().fit(table[:200], y, np.where(is_corrupted, 1e-3, 1))
    assert model.score(table[200:], table[200:, 0]) > 0.95


@pytest.mark.parametrize("y", [[1, np.nan, 2], [1, np.inf, 2], ["a", "b", "c"], [1, 2]])
def test_fit_rejects_invalid_targets(table, y):
    with pytest.raises(ValueError, match=r"missing|infinity|convert|inconsistent"):
        make_table_regressor().fit(table[:3], y)


def test_evidence_sums_to_prediction_and_localizes_objects():
    X, counts = draw_spots(100)
    model = ImageRegressor(HOG_VIEWS, random_state=0).fit(X, np.c_[counts, counts > 4])
    assert np.isfinite(model.bounds_[1]).all()
    image = X[counts.argmax()]
    evidence = compute_evidence(model, image)
    assert_allclose(evidence.scores, model.predict([image])[0], atol=1e-4)
    ax = plot_evidence(model, image)
    plt.close(ax.figure)
    heatmap = ax.images[-1].get_array()
    assert heatmap.sum() == pytest.approx(evidence.scores[0] - evidence.prior[0])
    assert heatmap[:, :16].sum() > 2 * abs(heatmap[:, 16:].sum())
    with pytest.raises(ValueError, match="against must be None"):
        plot_evidence(model, image, against=1)


def test_grid_search_accepts_column_of_paths(texture_files):
    paths, y = texture_files
    search = GridSearchCV(ImageRegressor(HOG_VIEWS), {"hog__orientations": [1, 9]}, cv=2)
    order = np.random.default_rng(0).permutation(len(y))
    search.fit(pd.DataFrame({"path": paths}).iloc[order], y[order] == 0)
    assert search.best_params_ == {"hog__orientations": 9}


class TestImageRegressorContract(EstimatorContract):
    estimator = ImageRegressor(HOG_VIEWS, random_state=0, n_jobs=1)

    def make_dataset(self):
        X, counts = draw_spots(8)
        return list(X), counts
