"""Image retrieval: index a collection, and find the images of the same object or scene.

Usage: python similar_images.py [image directory]
"""

import sys

import numpy as np
from PIL import Image
from skimage import data

from skbof import ImageIndex
from skbof.datasets import list_images
from skbof.plot import plot_search_results


def load_sample_images():
    """Return a stereo pair of a motorcycle, six photographs, and rotated crops of five of them."""
    names = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket"
    photographs = [getattr(data, name)() for name in names]
    crops = [Image.fromarray(image[30:270, 100:380]) for image in photographs[:5]]
    rotated_crops = [crop.rotate(30 + 50 * i, Image.BICUBIC) for i, crop in enumerate(crops)]
    return [*data.stereo_motorcycle()[:2], *photographs, *rotated_crops]


images = list_images(sys.argv[1]) if len(sys.argv) > 1 else load_sample_images()
index = ImageIndex(random_state=0).fit(images)

# Without queries, each indexed image is a query, and is excluded from its own results.
results = index.search(k=4)
# Every query has a nearest neighbour, but only the same object or scene passes spatial
# verification.
n_verified = np.count_nonzero(results.verified.any(axis=1))
print(f"{n_verified} of {len(index)} images have a verified match.")

# Plot four evenly spaced queries, from the highest top-1 score to the lowest.
ranking = np.argsort(-results.scores[:, 0])
rows = ranking[np.unique(np.linspace(0, len(ranking) - 1, 4).astype(int))]
plot_search_results(None, results, images, rows=rows).figure.savefig("similar_images.png")
print("Saved similar_images.png")
