"""The multi-view image classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.multiclass import is_multilabel
from sklearn.utils.validation import validate_data

from skbof._core.checks import check_bool
from skbof._core.estimators import RowTransformerMixin, check_fitted, check_input_features
from skbof._core.labels import BaseClassifierMixin, encode_labels, raise_if_missing_labels
from skbof._core.linear import to_dense
from skbof._core.types import Float32Array, Float64Array, Images, IntArray, RandomStateLike
from skbof._multiview import (
    FamiliarityModel,
    MultiViewLinearModel,
    RidgeProblem,
    RidgeSolution,
    TrainingSet,
    embed_store,
    fit_multilabel_scaling,
    fit_temperature_scaling,
    make_gaussian_loss,
    make_softmax_loss,
    select_training_set,
)


class ImageClassifier(BaseClassifierMixin, RowTransformerMixin, MultiViewLinearModel):
    """Multi-view image classifier: ridge regression with multiple kernel learning.

    A view is a transformer from images to feature vectors, such as a colour or a gradient
    descriptor. Ridge regression is fitted to the weighted concatenation of all views. Its
    closed-form leave-one-out predictions select the view weights and calibrate the probabilities,
    so there are no hyperparameters to tune.

    Images are read in batches, through joblib: on threads, or on the backend of
    ``joblib.parallel_config``, such as Dask. `fit` stores one byte per feature and image, in a
    temporary file if the total exceeds 1 GiB.

    Parameters
    ----------
    views : {"fast", "accurate"} or list of (str, transformer), default="fast"
        A preset's name, or transformers that each map an image to one vector, and are cloned. The
        nested parameters of a list are named as in a ``FeatureUnion``, such as
        ``shape__fisher__n_words``, and a view that is set to ``"drop"`` is omitted.
        :func:`make_image_classifier` gives a preset's views as a list.
    fit_prior : bool, default=False
        False uses a uniform class prior. True uses the class frequencies of the training set.
        A multilabel classifier always uses the frequency of each label.
    max_fit_samples : int or None, default=200
        Maximum number of images to fit the transformers on. None uses all. The regression always
        uses all.
    random_state : int, RandomState or None, default=None
        Seeds the selection of those images, and the views of a preset. Listed transformers keep
        their own seeds.
    n_jobs : int, default=None
        Number of workers, as for :class:`BatchTransformer`.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. For multilabel targets, the column indices.
    view_weights_ : dict
        The kernel weight of each view, by name. The weights sum to 1.
    cv_predictions_ : ndarray of shape (n_images,) or (n_images, n_classes)
        The prediction for each training image, with its group and its near-duplicates held out.
        One that differs from the label suggests a label error. Above about 8,000 images, or 1 GiB
        of features, they come from 2-fold cross-validation.
    cv_probabilities_ : ndarray of shape (n_images, n_classes)
        The probabilities behind ``cv_predictions_``.
    multilabel_ : bool
        Whether ``y`` was a multilabel indicator matrix.
    views_ : list of (str, transformer)
        The fitted clones.
    view_means_ : list of ndarray
        The mean that `transform` subtracts from each view's features.
    view_scales_ : ndarray of shape (n_views,)
        The factor by which `transform` multiplies each view's centered features.
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients of each class's logit, for the features from `transform`. The logits of an
        image with a low `score_samples` are then scaled down, to cap its confidence.
    intercept_ : ndarray of shape (n_classes,)
        The intercept of each class's logit.
    n_features_in_ : int
        Number of input features. Defined only when ``X`` was a 2-D array.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import FisherEncoder, HOGTransformer, ImageClassifier, SIFTExtractor
    >>> from skbof.datasets import load_textures
    >>> X, y = load_textures(return_X_y=True)
    >>> texture = make_pipeline(SIFTExtractor(), FisherEncoder(8, random_state=0))
    >>> views = [("texture", texture), ("outline", HOGTransformer())]
    >>> model = ImageClassifier(views, random_state=0).fit(X[::2], y[::2])
    >>> max(model.view_weights_, key=model.view_weights_.get)
    'texture'
    """

    # The fields of a FamiliarityModel, or None in a model from state format 1 or 2.
    _familiarity_parameters: dict[str, Float64Array] | None

    def __init__(
        self,
        views: str | list[tuple[str, BaseEstimator]] = "fast",
        *,
        fit_prior: bool = False,
        max_fit_samples: int | None = 200,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.views = views
        self.fit_prior = fit_prior
        self.max_fit_samples = max_fit_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Images,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit the transformers, the view weights, the regression and the calibration.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths. Paths minimize memory use.
        y : array-like of shape (n_images,) or (n_images, n_classes)
            Labels, of two classes or more, or a multilabel indicator matrix of 0 and 1.
        sample_weight : array-like of shape (n_images,), default=None
            The relative weight of each image. An image with weight 0 is not trained on. The total
            weight of a class sets its prior only with ``fit_prior=True``.
        groups : array-like of shape (n_images,), default=None
            Images with equal values, such as those of one patient, are held out together in the
            internal cross-validation. Near-duplicates are held out together even without it.
        **params : dict
            With metadata routing enabled, the metadata that the views' ``fit`` methods request.

        Returns
        -------
        self : ImageClassifier
            The fitted classifier.
        """
        metadata = self._route_metadata(params, sample_weight=sample_weight, groups=groups)
        self._fit(X, y, sample_weight, groups, metadata)
        return self

    @property
    def cv_probabilities_(self) -> Float64Array:
        """The probabilities behind ``cv_predictions_``, of shape (n_images, n_classes)."""
        self._get_familiarity_model()  # Raises if the model has no held-out scores.
        return self._cv_probabilities

    def transform(self, X: Images) -> Float32Array:
        """Return the concatenated features of all views, centered and weighted.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        features : ndarray of shape (n_images, n_features), float32
            The input of the linear model ``coef_``.
        """
        return self._compute_rows(np.asarray, self._check_samples(X))

    def decision_function(self, X: Images) -> Float64Array:
        """Compute the class scores. Only the features of the current batches are kept in memory.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        scores : ndarray of shape (n_images, n_classes), or (n_images,) for two classes
            Log-probabilities up to a constant, or the log-odds of the second class. For multilabel
            targets, the log-odds of each label.
        """
        logits = self._compute_logits(X)
        return logits[:, 1] - logits[:, 0] if self._is_binary() else logits

    def predict_log_proba(self, X: Images) -> Float64Array:
        """Return the logarithm of `predict_proba`."""
        return self._compute_log_proba(self._compute_logits(X))

    def predict_proba(self, X: Images) -> Float64Array:
        """Estimate the class probabilities.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        probabilities : ndarray of shape (n_images, n_classes)
            In the order of ``classes_``. They are calibrated for the training distribution. For
            multilabel targets, each is the probability that the image has that label.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Images) -> np.ndarray:
        """Return each image's most probable class, or its indicators of labels above 0.5."""
        return self._decode_logits(self._compute_logits(X))

    def score_samples(self, X: Images) -> Float64Array:
        """Compute an open-set score, which is low for an image of an unknown class.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        scores : ndarray of shape (n_images,)
            From 0 to 1, the fraction of held-out training images that are less familiar than the
            image. So ``scores < 0.05`` flags unknown classes, and about 5% of the known.
        """
        model = self._get_familiarity_model()
        logits, norms = self._compute_scores_and_norms(self._check_samples(X))
        counts = model.count_less_familiar(self._get_likelihood_logits(logits), norms)
        return counts / len(model.cv_familiarities)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name each column of `transform` by its view and its index in it, such as ``shape__7``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One name for each column.
        """
        check_fitted(self, "coef_")
        check_input_features(self, input_features)
        names = [
            f"{name}__{index}"
            for (name, _), mean in zip(self.views_, self.view_means_, strict=True)
            for index in range(len(mean))
        ]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _upgrade_state(self, version: int) -> None:
        if version == 2 and hasattr(self, "coef_"):
            self.multilabel_ = False
            self._familiarity_parameters = None

    def _get_familiarity_model(self) -> FamiliarityModel:
        check_fitted(self, "coef_")
        if self._familiarity_parameters is None:
            raise NotFittedError(
                "This ImageClassifier was fitted by skbof 0.2 or earlier, which saved no held-out "
                "scores. Refit it to use score_samples and cv_probabilities_."
            )
        return FamiliarityModel(**self._familiarity_parameters)

    def _is_binary(self) -> bool:
        return len(self.classes_) == 2 and not self.multilabel_

    def _check_targets(self, y: ArrayLike) -> np.ndarray:
        """Set ``multilabel_``, and return ``y`` as labels or as an indicator matrix."""
        raise_if_missing_labels(y)
        self.multilabel_ = is_multilabel(y)
        if not self.multilabel_:
            return np.asarray(validate_data(self, y=y))
        indicators = to_dense(y)
        if not np.isin(indicators, (0, 1)).all():
            raise ValueError(
                f"A multilabel y must contain only 0 and 1, got {np.unique(indicators).tolist()}."
            )
        return indicators.astype(getattr(y, "dtype", np.int64))

    def _fit(
        self,
        X: Images,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        metadata: dict[str, dict[str, object]],
        n_components: int | None = None,
    ) -> Float32Array | None:
        """Fit the classifier. With ``n_components``, also return the embeddings of ``X``."""
        check_bool("fit_prior", self.fit_prior)
        y = self._check_targets(y)
        samples = self._read_training_samples(X)
        check_consistent_length(range(len(samples)), y)
        encoded = y.astype(np.int64) if self.multilabel_ else encode_labels(y)[1]
        training_set = select_training_set(samples, encoded, sample_weight, groups)
        problem = self._make_problem(y[training_set.indices], training_set)
        permutation = check_random_state(self.random_state).permutation(len(problem.targets))
        embeddings = None
        # Blank images are examples of no class, which keeps the confidence on such images low.
        with self._fit_and_store_features(
            samples, training_set.indices, permutation, y, metadata, add_blank_images=True
        ) as store:
            if n_components:
                embeddings = embed_store(store, permutation, n_components, self.n_jobs)
                embeddings = embeddings[training_set.sample_rows]
            make_loss = make_gaussian_loss if self.multilabel_ else make_softmax_loss
            solution = self._fit_ridge(store, problem, permutation, make_loss)
            norms = store.compute_view_norms()[: len(permutation)]
        problem = problem._replace(groups=solution.groups)
        cv_logits = self._calibrate_scores(solution, problem, encoded[training_set.indices])
        self._familiarity_parameters = FamiliarityModel.from_held_out(
            self._get_likelihood_logits(cv_logits),
            norms,
            problem.strata,
            np.array([*self.view_weights_.values()]),
        )._asdict()
        cv_logits = self._expand_cv_scores(cv_logits, samples, training_set)
        self.cv_predictions_ = self._decode_logits(cv_logits)
        self._cv_probabilities = np.exp(self._compute_log_proba(cv_logits))
        return embeddings

    def _make_problem(self, y: np.ndarray, training_set: TrainingSet) -> RidgeProblem:
        """Set ``classes_``, and return the regression of the indicators of the rows' labels."""
        if self.multilabel_:
            self.classes_ = np.arange(y.shape[1])
            self._indicator_dtype = y.dtype.name
            return training_set.make_problem(y.astype(np.float64))
        self.classes_, labels = encode_labels(y)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has one class, '{y[0]}'. At least two are required. With load_image_folder, "
                "pass the directory that directly contains a subdirectory for each class."
            )
        return training_set.make_problem(np.eye(len(self.classes_))[labels], labels)

    def _calibrate_scores(
        self, solution: RidgeSolution, problem: RidgeProblem, y: IntArray
    ) -> Float64Array:
        """Set the coefficients of the logits, and return the cross-validated logits of the rows."""
        self._log_prior = np.zeros(len(self.classes_))
        if self.multilabel_:
            scales, offsets = fit_multilabel_scaling(solution.cv_scores, y, problem)
        else:
            scales, offsets = fit_temperature_scaling(solution.cv_scores, problem)
            if self.fit_prior:
                self._log_prior = np.log(np.bincount(problem.strata, problem.weights) / len(y))
        return self._set_coefficients(solution, scales, offsets + self._log_prior)

    def _get_likelihood_logits(self, logits: Float64Array) -> Float64Array:
        """Remove the prior. A multilabel image may have no label, so its logits are not used."""
        return np.zeros((len(logits), 1)) if self.multilabel_ else logits - self._log_prior

    def _compute_logits_and_scales(self, X: Images) -> tuple[Float64Array, Float64Array]:
        """Return the logits, and the factor by which each image's linear logits were shrunk."""
        logits, norms = self._compute_scores_and_norms(self._check_samples(X))
        if self.multilabel_ or self._familiarity_parameters is None:
            return logits, np.ones((len(logits), 1))
        likelihood_logits = self._get_likelihood_logits(logits)
        scales = self._get_familiarity_model().compute_logit_scales(likelihood_logits, norms)
        return likelihood_logits * scales + self._log_prior, scales

    def _compute_logits(self, X: Images) -> Float64Array:
        return self._compute_logits_and_scales(X)[0]

    def _compute_log_proba(self, logits: Float64Array) -> Float64Array:
        return log_expit(logits) if self.multilabel_ else log_softmax(logits, axis=1)

    def _decode_logits(self, logits: Float64Array) -> np.ndarray:
        if self.multilabel_:
            return (logits > 0).astype(self._indicator_dtype)
        return self.classes_[logits.argmax(axis=1)]


def fit_classifier_and_embed(
    classifier: ImageClassifier,
    X: Images,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    n_components: int = 256,
) -> Float32Array:
    """Fit ``classifier``, and return embeddings of ``X`` as by ``ImageEmbedder.fit_transform``.

    The features of each image are extracted once for both.
    """
    return np.asarray(classifier._fit(X, y, None, groups, {}, n_components))
