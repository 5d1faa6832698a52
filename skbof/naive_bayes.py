"""Multinomial naive Bayes, in log space."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import log_softmax
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import validate_data

from skbof._core.checks import check_bool, check_option, check_real
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.jit import allocate_aligned, as_readonly_contiguous, kernel, select_kernel_dtype
from skbof._core.labels import (
    BaseClassifierMixin,
    check_weights,
    encode_labels,
    raise_if_missing_labels,
)
from skbof._core.parallel import make_slices
from skbof._core.simd import LANES, full, load, round_up, store
from skbof._core.sparse import CSRArrays, get_csr_arrays
from skbof._core.types import Float64Array, IntArray, MatrixLike, NumericArray

# A block of rows is validated, converted to float64 and multiplied while it is in cache.
VALUES_PER_BLOCK = 2**16
MIN_ROWS_PER_BLOCK = 32
_VALIDATION_OPTIONS = {"accept_sparse": "csr", "ensure_all_finite": False}


class MultinomialLogNB(BaseClassifierMixin, Estimator):
    """Multinomial naive Bayes classifier for word counts.

    With the defaults, it is equivalent to scikit-learn's ``MultinomialNB``. The simplified variant
    that many courses teach is ``smoothing="sample", evidence="presence", fit_prior=False``.

    Parameters
    ----------
    alpha : float, default=1.0
        Additive (Laplace) smoothing of the counts. At 0, a zero count is replaced by the smallest
        positive normal float, so scores stay finite and the class with the fewest unseen words has
        the highest.
    smoothing : {"class", "sample"}, default="class"
        Add ``alpha`` once to each class, or once to each training sample, times its weight.
    evidence : {"counts", "presence"}, default="counts"
        Predict from the word counts, or from the binarized counts. Training always uses the counts.
    fit_prior : bool, default=True
        Estimate the class prior from the class frequencies. Otherwise it is uniform.
    class_prior : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes. They override ``fit_prior``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_count_ : ndarray of shape (n_classes,)
        The total sample weight of each class.
    class_log_prior_ : ndarray of shape (n_classes,)
        The log-probability of each class.
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weighted counts, before smoothing.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        The log-probability of each word in each class.
    n_features_in_ : int
        Number of words.

    Examples
    --------
    >>> from skbof import MultinomialLogNB
    >>> model = MultinomialLogNB().fit([[2, 0, 1], [4, 0, 0], [0, 3, 1]], ["A", "A", "B"])
    >>> model.predict([[1, 9, 0]]).tolist()
    ['B']
    """

    class_count_: Float64Array
    feature_count_: Float64Array

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        smoothing: str = "class",
        evidence: str = "counts",
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.smoothing = smoothing
        self.evidence = evidence
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Count the words of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Non-negative counts.
        y : array-like of shape (n_samples,)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights, equivalent to repeat counts.

        Returns
        -------
        self : MultinomialLogNB
            The fitted classifier.
        """
        return self._update_counts(X, y, None, sample_weight, reset=True)

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch to the counts. The result equals one `fit` on all the batches.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Non-negative counts.
        y : array-like of shape (n_samples,)
            Labels.
        classes : array-like, default=None
            All labels that can occur in any batch. Required on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights, equivalent to repeat counts.

        Returns
        -------
        self : MultinomialLogNB
            The updated classifier.
        """
        is_first_call = not hasattr(self, "classes_")
        if is_first_call and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        raise_if_missing_labels(classes, "classes")
        all_classes = np.unique(classes) if classes is not None else self.classes_
        if not is_first_call and not np.array_equal(all_classes, self.classes_):
            raise ValueError(f"classes={classes!r} differs from the first call's, {self.classes_}.")
        return self._update_counts(X, y, all_classes, sample_weight, reset=is_first_call)

    def predict_joint_log_proba(self, X: MatrixLike) -> Float64Array:
        """Return each class's log-prior plus the log-probabilities of the words.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Counts.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        check_fitted(self, "classes_")
        counts = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        self._check_parameters()
        binarize = self.evidence == "presence"
        scores = _compute_log_likelihoods(counts, self.feature_log_prob_, binarize=binarize)
        return scores + self.class_log_prior_

    def predict_log_proba(self, X: MatrixLike) -> Float64Array:
        """Return the log-probability of each class. See `predict_joint_log_proba`."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict_proba(self, X: MatrixLike) -> Float64Array:
        """Return the probability of each class. See `predict_joint_log_proba`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the most probable label of each sample. See `predict_joint_log_proba`."""
        best_indices = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[best_indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True
        return tags

    def _check_parameters(self) -> None:
        check_real("alpha", self.alpha)
        check_option("smoothing", self.smoothing, ("class", "sample"))
        check_option("evidence", self.evidence, ("counts", "presence"))

    def _update_counts(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: np.ndarray | None,
        sample_weight: ArrayLike | None,
        *,
        reset: bool,
    ) -> Self:
        """Add a batch. The counts change only after the whole batch has passed validation."""
        self._check_parameters()
        raise_if_missing_labels(y)
        counts, y_checked = validate_data(self, X, y, reset=reset, **_VALIDATION_OPTIONS)
        classes, labels = encode_labels(y_checked, classes)
        weights = check_weights("sample_weight", sample_weight, len(labels))
        class_count = np.bincount(labels, weights, len(classes)).astype(np.float64)
        feature_count = _sum_rows_by_class(counts, labels, weights, len(classes))
        if not reset:
            class_count += self.class_count_
            feature_count += self.feature_count_
        if self.class_prior is not None:
            prior = check_weights("class_prior", self.class_prior, len(classes))
        else:
            fit_prior = check_bool("fit_prior", self.fit_prior)
            prior = class_count if fit_prior else np.ones(len(classes))
            prior = prior / prior.sum()
        alpha = float(self.alpha)
        pseudocounts = alpha * class_count[:, None] if self.smoothing == "sample" else alpha
        smoothed = np.maximum(feature_count + pseudocounts, np.finfo(np.float64).tiny)
        self.classes_ = classes
        self.class_count_ = class_count
        self.feature_count_ = feature_count
        self.feature_log_prob_ = np.log(smoothed) - np.log(smoothed.sum(axis=1, keepdims=True))
        with np.errstate(divide="ignore"):  # A class without samples has a log-prior of -inf.
            self.class_log_prior_ = np.log(prior)
        return self


def _check_counts(values: NumericArray) -> None:
    if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
        assert_all_finite(values, input_name="X")
        raise ValueError("Negative values in data passed to MultinomialLogNB: X must be counts.")


def _iter_checked_blocks(X: NumericArray) -> Iterator[tuple[slice, NumericArray]]:
    """Yield the slice and the values of each block of rows, after validating them as counts."""
    for rows in make_slices(len(X), max(VALUES_PER_BLOCK // X.shape[1], MIN_ROWS_PER_BLOCK)):
        _check_counts(X[rows])
        yield rows, X[rows]


def _get_checked_csr_arrays(X: csr_array, *, binarize: bool = False) -> CSRArrays:
    """Validate ``X`` as counts, and return its CSR arrays."""
    _check_counts(X.data)
    return get_csr_arrays(X > 0 if binarize else X)


def _sum_rows_by_class(
    X: NumericArray | csr_array, labels: IntArray, weights: Float64Array, n_classes: int
) -> Float64Array:
    """Return the weighted sum of each class's rows."""
    sums = np.zeros((n_classes, X.shape[1]))
    if isinstance(X, np.ndarray):
        for rows, block in _iter_checked_blocks(X):
            _add_dense_rows(
                as_readonly_contiguous(block, select_kernel_dtype(block.dtype)),
                labels[rows],
                weights[rows],
                sums,
            )
    else:
        _add_sparse_rows(_get_checked_csr_arrays(X), labels, weights, sums)
    return sums


def _compute_log_likelihoods(
    X: NumericArray | csr_array, log_prob: Float64Array, *, binarize: bool
) -> Float64Array:
    """Return ``X @ log_prob.T``, or with ``binarize``, ``(X > 0) @ log_prob.T``."""
    if isinstance(X, np.ndarray):
        blocks = (block > 0 if binarize else block for _, block in _iter_checked_blocks(X))
        return np.concatenate([block @ log_prob.T for block in blocks])
    padded_log_prob = allocate_aligned((X.shape[1], round_up(len(log_prob))), np.float64)
    padded_log_prob[:, : len(log_prob)] = log_prob.T
    scores = np.empty((X.shape[0], padded_log_prob.shape[1]))
    _multiply_sparse(_get_checked_csr_arrays(X, binarize=binarize), padded_log_prob, scores)
    return scores[:, : len(log_prob)]


@kernel
def _add_dense_rows(
    X: NumericArray, labels: IntArray, weights: Float64Array, sums: Float64Array
) -> None:
    """Add rows (n, d), times their weights (n,), to ``sums[labels]``, (n_classes, d)."""
    for i in range(len(X)):
        label, weight = labels[i], weights[i]
        for j in range(X.shape[1]):
            sums[label, j] += weight * X[i, j]


@kernel
def _add_sparse_rows(
    X: CSRArrays, labels: IntArray, weights: Float64Array, sums: Float64Array
) -> None:
    """Like `_add_dense_rows`, for a CSR matrix."""
    values, indptr, indices = X
    for i in range(len(labels)):
        row, weight = sums[labels[i]], weights[i]
        for k in range(indptr[i], indptr[i + 1]):
            row[indices[k]] += weight * values[k]


@kernel
def _multiply_sparse(X: CSRArrays, weights: Float64Array, out: Float64Array) -> None:
    """Write ``X @ weights`` to ``out``. ``weights`` is (n_features, padded n_classes)."""
    values, indptr, indices = X
    for i in range(len(out)):
        for first_class in range(0, out.shape[1], LANES):
            sums = full(0.0)
            for k in range(indptr[i], indptr[i + 1]):
                sums += load(weights, (indices[k], first_class)) * values[k]
            store(out, (i, first_class), sums)
