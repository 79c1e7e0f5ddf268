"""Point-BERT's groups, normalised so that a PointNet can learn their quality from scratch. The paper does not do this.

In a local patch a group's offsets are about 0.005, and compression moves its colours by about 0.01. Beside the colours
themselves, from 0 to 1, an untrained network sees neither.
"""

import numpy as np

_LENGTHS = np.array([0.00125, 0.005, 0.005], np.float32)  # across the surface, then along it, in radii of the cloud
_TO_YUV = np.array([[0.299, -0.338, 1.0], [0.587, -0.662, -0.838], [0.114, 1.0, -0.162]], np.float32)
_COLOUR_STEP = 1.5  # out of 255


def normalise_groups(xyz: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """(..., group_size, 6) float32 values of order one, from (..., group_size, 3) float32 positions and uint8 colours.

    Positions go onto the group's principal axes, the thinnest first, and colours become luma and chroma about the
    group's mean. Both are compressed by asinh, since heavy noise is a hundred times the faintest texture.
    """
    offsets = xyz - xyz.mean(axis=-2, keepdims=True)
    axes = np.linalg.eigh(offsets.swapaxes(-1, -2) @ offsets).eigenvectors
    colours = (rgb - rgb.mean(axis=-2, keepdims=True, dtype=np.float32)) @ _TO_YUV
    return np.arcsinh(np.concatenate([offsets @ axes / _LENGTHS, colours / _COLOUR_STEP], axis=-1))
