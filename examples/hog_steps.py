"""HOG feature extraction step by step: in NumPy on 4×4 pixels, with skbof, and on a photograph.

Usage: python hog_steps.py
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from skbof import HOGTransformer
from skbof.plot import plot_hog

np.set_printoptions(precision=4, suppress=True, floatmode="fixed")
image = np.array([[1, 2, 4, 7], [4, 7, 1, 2], [4, 4, 7, 7], [2, 2, 1, 1]])

# 1. Compute the gradient at each pixel. Orientations are unsigned, so modulo 180 degrees.
gradient_y, gradient_x = np.gradient(image)
magnitude = np.hypot(gradient_x, gradient_y)
orientation = np.degrees(np.arctan2(gradient_y, gradient_x)) % 180
print(f"Magnitudes:\n{magnitude}\nOrientations in degrees:\n{orientation}")

# 2. Orientation binning: in each cell of 2×2 pixels, sum the magnitudes in 9 bins of 20 degrees,
# and divide by the cell area.
cells = np.zeros((2, 2, 9))
for y, x in np.ndindex(image.shape):
    cells[y // 2, x // 2, int(orientation[y, x] // 20)] += magnitude[y, x] / 4
print(f"Histograms, a row for each cell:\n{cells.reshape(4, 9)}")

# 3. Block normalization, here of a single block of 2×2 cells. "L2-Hys" normalizes to unit L2 norm,
# clips at 0.2 so that no single edge dominates, and normalizes again.
clipped = np.minimum(cells / np.linalg.norm(cells), 0.2)
block = clipped / np.linalg.norm(clipped)
print(f"Normalised block:\n{block.reshape(4, 9)}")

# 4. The feature vector is the concatenation of all blocks.
hog = HOGTransformer(pixels_per_cell=(2, 2), cells_per_block=(2, 2), gradient="numpy")
print("HOGTransformer agrees:", np.allclose(hog.fit_transform([image]), block.ravel(), atol=1e-5))

figure, axes = plt.subplots(1, 3, figsize=(12, 4.4), layout="constrained")
axes[0].imshow(image, cmap="gray")
axes[0].quiver(
    gradient_x, gradient_y, angles="xy", scale_units="xy", scale=7, pivot="mid", color="orange"
)
axes[0].set(title="Gradients point from dark to bright", xticks=[], yticks=[])
plot_hog(hog, image, ax=axes[1]).set_title("Each cell's lines are normal to its gradients")
plot_hog(HOGTransformer(pixels_per_cell=(16, 16)), data.camera()[40:360, 80:400], ax=axes[2])
axes[2].set_title("In a photograph, they follow the edges")
figure.savefig("hog_steps.png")
print("Saved hog_steps.png")
