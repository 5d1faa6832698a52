"""Additive attribution of a model's scores to the patches of an image."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from skbof._core.composites import check_leading_steps, flatten_steps, split_classifier
from skbof._core.linear import get_linear_coefficients, to_dense
from skbof._core.types import Float64Array, ImageLike, IntArray
from skbof._extractor import Extractor
from skbof._images.batch import ImageBatch, make_single_image_batch
from skbof._multiview import MultiViewLinearModel, apply_inverse_link, prepare_view_inputs
from skbof.classify.image import ImageClassifier
from skbof.descriptors import DescriptorSets
from skbof.encoding import Encoder
from skbof.hog import HOGTransformer
from skbof.naive_bayes import MultinomialLogNB

NO_WORD = -1


class Evidence(NamedTuple):
    """Attribution: each patch's contribution to each class's score. See `compute_evidence`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels. For an :class:`~skbof.ImageRegressor`, the indices of the targets.
    prior : ndarray of shape (n_classes,)
        The scores of an image without descriptors: the log-prior of naive Bayes, or the intercept
        of a linear model plus any shift by a scaler. Zeros for an :class:`~skbof.ImageClassifier`,
        and the prediction for the mean features for an :class:`~skbof.ImageRegressor`.
    contributions : ndarray of shape (k, n_classes)
        The contribution of each patch to each score.
    words : ndarray of shape (k,)
        The nearest visual word of each patch's descriptor, or -1 if it has none.
    patches : ndarray of shape (k, 4)
        The x, y, side and angle in degrees of each patch.
    """

    classes: np.ndarray
    prior: np.ndarray
    contributions: np.ndarray
    words: np.ndarray
    patches: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """The prior plus all contributions, of shape (n_classes,)."""
        return self.prior + self.contributions.sum(axis=0)


class _PatchAttributions(NamedTuple):
    contributions: Float64Array
    words: IntArray
    patches: Float64Array


def compute_evidence(model: BaseEstimator, image: ImageLike) -> Evidence:
    """Compute an additive attribution of each class's score to the patches of an image.

    A score is a sum of terms, each a coefficient times a feature, and each feature belongs to a
    visual word. A word's terms are distributed over its descriptors. On raw counts, a descriptor's
    contribution is exactly the decrease of the score if it is removed. With a ``norm``, tf-idf,
    ``evidence="presence"``, VLAD or Fisher vectors, the contributions still sum to the score, but
    each depends on the rest of the image.

    For an :class:`~skbof.ImageClassifier`, the patches are those of all its views, and the HOG
    blocks. The last patch is the whole image, and gets the terms that have no location: the
    intercept, absent words, and custom views. An :class:`~skbof.ImageRegressor` has the same
    patches, and its contributions are in the units of each target.

    Parameters
    ----------
    model : estimator
        A fitted ImageClassifier or ImageRegressor. Or a fitted pipeline of an extractor, an
        encoder, and MultinomialLogNB or a linear classifier, which scalers or a TfidfTransformer
        may precede.
    image : array, PIL image or path
        The image to explain.

    Returns
    -------
    evidence : Evidence
        Its ``scores`` equal the classifier's ``predict_joint_log_proba`` or ``decision_function``.
        A binary linear model has one score, for ``classes_[1]``; ``classes_[0]`` gets zeros.
        A regressor's ``scores`` are its predictions.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
    >>> from skbof.datasets import load_textures
    >>> from skbof.plot import compute_evidence
    >>> X, y = load_textures(return_X_y=True)
    >>> model = make_pipeline(SIFTExtractor(), BoFEncoder(30, random_state=0), MultinomialLogNB())
    >>> evidence = compute_evidence(model.fit(X[1:], y[1:]), X[0])
    >>> scores = model[-1].predict_joint_log_proba(model[:-1].transform(X[:1]))
    >>> np.allclose(evidence.prior + evidence.contributions.sum(axis=0), scores)
    True
    """
    batch = make_single_image_batch(image)
    first_step = flatten_steps(model)[0]
    if isinstance(first_step, ImageClassifier):
        return _compute_classifier_evidence(first_step, batch)
    if isinstance(first_step, MultiViewLinearModel):
        return _compute_regressor_evidence(first_step, batch)
    extractor, encoder, *remaining_steps = check_leading_steps(model, Extractor, Encoder)
    scalers, classifier = split_classifier(remaining_steps)
    coef, intercepts = get_linear_coefficients(classifier)
    binarize = isinstance(classifier, MultinomialLogNB) and classifier.evidence == "presence"

    def compute_features(descriptor_sets: DescriptorSets | list[None]) -> Float64Array:
        encoded = encoder.transform(descriptor_sets)
        for scaler in scalers:
            encoded = scaler.transform(encoded)
        features = to_dense(encoded)[0]
        return np.where(features > 0, 1.0, 0.0) if binarize else features

    descriptor_sets = extractor.transform(batch)
    baseline_features = compute_features([None])  # Of an image without descriptors.
    terms = coef * (compute_features(descriptor_sets) - baseline_features)
    contributions, words = encoder._distribute_contributions(descriptor_sets, terms)
    tolerance = 1e-6 * abs(terms).sum()
    if not np.allclose(contributions.sum(axis=0), terms.sum(axis=1), rtol=0, atol=tolerance):
        raise ValueError(
            "The steps before the classifier make the features of absent words depend on the "
            "other words, so they cannot be attributed to descriptors. Normalise before centring, "
            "not after."
        )
    prior = intercepts + coef @ baseline_features
    patches = extractor._get_patch_geometry(descriptor_sets)
    return Evidence(classifier.classes_, prior, contributions, words, patches)


def _compute_classifier_evidence(model: ImageClassifier, batch: list[ImageLike]) -> Evidence:
    (logits,), (scale,) = model._compute_logits_and_scales(batch)
    terms = _compute_terms(model, batch) * scale
    intercepts = logits - terms.sum(axis=1)
    if model._is_binary():
        terms = terms - terms[0]
        intercepts = intercepts - intercepts[0]
    attributions = _attribute_terms(model, batch, terms, intercepts)
    return Evidence(model.classes_, np.zeros(len(terms)), *attributions)


def _compute_regressor_evidence(model: MultiViewLinearModel, batch: list[ImageLike]) -> Evidence:
    """Scale the terms by the slope of the inverse link function's secant, as DeepLIFT does."""
    terms = _compute_terms(model, batch)
    totals = terms.sum(axis=1)
    scores = np.stack([model.intercept_, model.intercept_ + totals])
    prior, predictions = apply_inverse_link(scores, model.bounds_)
    slopes = np.divide(predictions - prior, totals, out=np.zeros(len(terms)), where=totals != 0)
    attributions = _attribute_terms(model, batch, terms * slopes[:, None], np.zeros(len(terms)))
    return Evidence(np.arange(len(terms)), prior, *attributions)


def _compute_terms(model: MultiViewLinearModel, batch: list[ImageLike]) -> Float64Array:
    """Return the product of each coefficient with its feature, (n_scores, n_features)."""
    features = model._compute_rows(np.asarray, model._check_samples(batch))
    return to_dense(model.coef_) * features


def _attribute_terms(
    model: MultiViewLinearModel,
    batch: list[ImageLike],
    terms: Float64Array,
    intercepts: Float64Array,
) -> _PatchAttributions:
    """Distribute ``terms`` over the views' patches, and the remainder to the whole image."""
    (image_shape,) = ImageBatch(batch, None).shapes
    views = [view for _, view in model.views_]
    view_slices = model._get_view_slices()
    attributions = []
    with prepare_view_inputs(views, batch, 1) as inputs:
        for view, X, columns in zip(views, inputs, view_slices, strict=True):
            if attribution := _attribute_view_terms(flatten_steps(view), X, terms[:, columns]):
                # The view's input is downscaled.
                scale = image_shape / ImageBatch(X, None).shapes[0]
                centers = attribution.patches[:, :2]
                sides = attribution.patches[:, 2]
                centers[:] = (centers + 0.5) * scale[::-1] - 0.5
                sides *= scale.mean()
                attributions.append(attribution)
    attributed = sum(attribution.contributions.sum(axis=0) for attribution in attributions)
    remainder = terms.sum(axis=1) + intercepts - attributed
    center_x, center_y = (image_shape[::-1] - 1) / 2
    whole_image = np.array([[center_x, center_y, image_shape.max(), 0]])
    attributions.append(_PatchAttributions(remainder[None], np.array([NO_WORD]), whole_image))
    return _PatchAttributions(*map(np.concatenate, zip(*attributions, strict=True)))


def _attribute_view_terms(
    steps: list[BaseEstimator], X: list[ImageLike], terms: Float64Array
) -> _PatchAttributions | None:
    """Distribute ``terms``, (n_classes, n_features), over the view's patches, if it has any."""
    first_step = steps[0]
    last_step = steps[-1]
    if first_step is last_step and isinstance(first_step, HOGTransformer):
        patches = first_step._get_patch_geometry(ImageBatch(X, None).shapes[0])
        block_terms = terms.reshape(len(terms), len(patches), -1).sum(axis=2)
        return _PatchAttributions(block_terms.T, np.full(len(patches), NO_WORD), patches)
    if not (isinstance(first_step, Extractor) and isinstance(last_step, Encoder)):
        return None
    extracted = first_step.transform(X)
    transformed = extracted
    for step in steps[1:-1]:
        transformed = step.transform(transformed)
    if not (isinstance(transformed, DescriptorSets) and len(transformed[0]) == len(extracted[0])):
        return None
    contributions, words = last_step._distribute_contributions(transformed, terms)
    return _PatchAttributions(contributions, words, first_step._get_patch_geometry(extracted))
