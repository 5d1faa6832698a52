"""The linear support vector machine."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from skbof._core.checks import MAX_INTEGER, check_bool, check_int, check_real
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.labels import (
    BaseClassifierMixin,
    ClassWeight,
    check_weights,
    compute_class_weights,
    decode_labels,
    encode_labels,
    get_positive_classes,
    raise_if_missing_labels,
)
from skbof._core.parallel import make_slices
from skbof._core.types import Float64Array, MatrixLike, RandomStateLike
from skbof.classify._svm.dual import BinaryProblem
from skbof.classify._svm.solver import OneVsRestSolver

_DTYPES = [np.float64, np.float32, np.uint8]
VALUES_PER_BLOCK = 2**18  # Prediction converts X to float64 in blocks of this size.
MIN_RELATIVE_GAP = 1e-20  # Duality gap over objective. float64 cannot resolve a smaller one.


class LinearSVM(BaseClassifierMixin, Estimator):
    """Linear support vector machine with squared hinge loss: a faster ``LinearSVC``.

    For each one-vs-rest problem, it finds the coefficients ``w`` and intercept ``b`` that minimize
    ``(w @ w + (b / intercept_scaling) ** 2) / 2 + C * sum(maximum(1 - y * (X @ w + b), 0) ** 2)``,
    where ``y`` is 1 for the class and -1 for the rest. The solver is selected from the data.

    Parameters
    ----------
    C : float, default=1.0
        Inverse regularization strength: the weight of the training loss. A smaller value gives
        smaller, smoother coefficients.
    fit_intercept : bool, default=True
        Fit an intercept. Otherwise it is zero.
    intercept_scaling : float, default=1
        The intercept is fitted through a constant feature of this value. A larger value regularizes
        the intercept less.
    class_weight : dict or "balanced", default=None
        A factor on ``C`` for each label. "balanced" gives every class the same total weight. As in
        ``LinearSVC``, with three or more classes a factor applies only where its class is positive.
    tol : float, default=0.03
        Stop when the relative error of the coefficients is about ``tol``. The objective is then
        within ``tol**2`` of its minimum, 0.1% by default.
    max_iter : int, default=1000
        Maximum number of iterations per class. Each makes several passes over the samples near the
        decision boundary. If ``tol`` is not reached, a ``ConvergenceWarning`` is issued.
    random_state : int, RandomState or None, default=None
        Seeds the shuffling of the samples, which changes the result only within ``tol``.
    n_jobs : int, default=None
        Number of threads, across classes. None uses all cores available to the process.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The coefficients. For two classes, those of ``classes_[1]``.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    n_iter_ : int
        Maximum number of iterations run across the classes.
    n_features_in_ : int
        Number of features.

    Notes
    -----
    A C-contiguous array or a CSR matrix of float32, float64 or uint8 is not copied.

    Examples
    --------
    >>> from skbof import LinearSVM
    >>> model = LinearSVM().fit([[0, 1], [1, 2], [2, 0], [3, 1]], ["up", "up", "down", "down"])
    >>> model.predict([[0, 3]]).tolist()
    ['up']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        tol: float = 0.03,
        max_iter: int = 1000,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the coefficients of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Features.
        y : array-like of shape (n_samples,)
            Labels, of two classes or more.
        sample_weight : array-like of shape (n_samples,), default=None
            A factor on ``C`` for each sample, equivalent to a repeat count.

        Returns
        -------
        self : LinearSVM
            The fitted classifier.
        """
        C = check_real("C", self.C, strict=True)
        tol = check_real("tol", self.tol, strict=True)
        max_iter = check_int("max_iter", self.max_iter)
        bias = 0.0
        if check_bool("fit_intercept", self.fit_intercept):
            bias = check_real("intercept_scaling", self.intercept_scaling, strict=True)
        raise_if_missing_labels(y)
        X_checked, y_checked = validate_data(
            self, X, y, accept_sparse="csr", dtype=_DTYPES, order="C", ensure_all_finite=False
        )
        if issparse(X_checked) and not X_checked.has_canonical_format:
            X_checked = X_checked.copy()
            X_checked.sum_duplicates()
        classes, labels = encode_labels(y_checked)
        weights = check_weights("sample_weight", sample_weight, len(labels))
        class_weights = compute_class_weights(self.class_weight, classes, labels, weights)
        positive_classes = get_positive_classes(len(classes))
        negative_weight = class_weights[0] if len(classes) == 2 else 1.0

        def make_problem(index: int) -> BinaryProblem:
            is_positive = labels == positive_classes[index]
            positive_weight = class_weights[positive_classes[index]]
            costs = C * weights * np.where(is_positive, positive_weight, negative_weight)
            return BinaryProblem(signs=np.where(is_positive, 1.0, -1.0), costs=costs)

        solver = OneVsRestSolver(
            X_checked,
            bias,
            make_problem,
            len(positive_classes),
            tol=max(tol**2, MIN_RELATIVE_GAP),
            max_iter=max_iter,
            seed=check_random_state(self.random_state).randint(MAX_INTEGER),
            n_jobs=self.n_jobs,
        )
        solver.solve()
        if not solver.converged.all():
            warnings.warn(
                f"LinearSVM has not converged in max_iter={max_iter} iterations. Scale the "
                "features, decrease C, or increase max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.classes_ = classes
        self.n_iter_ = int(solver.n_iter.max())
        self.coef_ = solver.coef[:, :-1]
        self.intercept_ = bias * solver.coef[:, -1]
        return self

    def decision_function(self, X: MatrixLike) -> Float64Array:
        """Return ``X @ coef_.T + intercept_``, the signed one-vs-rest score of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Features.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            In the order of ``classes_``. For two classes, the scores of ``classes_[1]``.
        """
        check_fitted(self, "coef_")
        X_checked = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_DTYPES)
        if issparse(X_checked):
            scores = X_checked @ self.coef_.T
        else:
            block_size = max(VALUES_PER_BLOCK // X_checked.shape[1], len(self.coef_))
            blocks = (
                X_checked[rows].astype(float) for rows in make_slices(len(X_checked), block_size)
            )
            scores = np.concatenate([block @ self.coef_.T for block in blocks])
        scores += self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the label with the highest score for each sample. See `decision_function`."""
        scores = self.decision_function(X)
        return decode_labels(self.classes_, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
