import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbof import BoFEncoder, HOGTransformer, SIFTExtractor
from skbof._multiview.views import prepare_view_inputs


def test_prepare_view_inputs_downscales_once_for_builtin_views_only():
    views = [
        make_pipeline(SIFTExtractor(max_size=100), BoFEncoder()),
        HOGTransformer(resize=(32, 32)),
        FunctionTransformer(),
    ]
    samples = [np.zeros((200, 400), np.uint8)]
    with prepare_view_inputs(views, samples, 1) as (sift_input, hog_input, custom_input):
        assert sift_input[0].shape[:2] == (50, 100)
        assert hog_input is sift_input
        assert custom_input is samples
