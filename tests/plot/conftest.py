import matplotlib.pyplot as plt
import pytest
from plot_helpers import CLASS_NAMES, make_bof_pipeline

from skbof import MultinomialLogNB


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def bof_classifier(textures):
    X, y = textures
    return make_bof_pipeline(MultinomialLogNB()).fit(X, CLASS_NAMES[y])
