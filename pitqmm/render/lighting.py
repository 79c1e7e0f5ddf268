"""Diffuse lighting that moves with the camera: a key light at the upper left, a headlight and ambient light."""

import numba
import numpy as np
from PIL import Image

from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.render.camera import View

BACKGROUND = (226, 227, 229)
COLOURED_CLOUD_RELIEF = 0.35
"""Viewers draw coloured points unlit, and captured colours hold their own shading."""


def get_relief(asset: Asset) -> float:
    """From 0 to 1, how much the light changes the asset's colours."""
    return COLOURED_CLOUD_RELIEF if isinstance(asset, Cloud) and asset.rgb is not None else 1.0


def compute_shading(view: View) -> np.ndarray:
    """(height, width) float32 from 0 to about 1.1, which is 1 where a surface faces the camera."""
    return _compute_shading(view.normal.reshape(-1, 3), view.occlusion.ravel()).reshape(view.occlusion.shape)


def draw_view(view: View, relief: float, colours: np.ndarray | None = None) -> Image.Image:
    """The lit view on `BACKGROUND`. `colours`, (height, width, 3), replaces the view's own."""
    shading, coverage = compute_shading(view)[..., None], view.coverage[..., None]
    sheen = 14 * shading**4  # shows the shape of a black surface
    lit = (view.colour if colours is None else colours) * (1 + relief * (shading - 1)) + sheen
    return Image.fromarray(np.rint(coverage * lit.clip(0, 255) + (1 - coverage) * BACKGROUND).astype(np.uint8))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _compute_shading(normals: np.ndarray, occlusion: np.ndarray) -> np.ndarray:
    shading, zero = np.empty_like(occlusion), np.float32(0)
    for pixel in range(len(shading)):
        x, y, z = normals[pixel, 0], normals[pixel, 1], normals[pixel, 2]
        key = max(np.float32(-0.48) * x + np.float32(0.6) * y + np.float32(0.64) * z, zero)
        light = np.float32(0.3) + np.float32(0.5) * key + np.float32(0.38) * max(z, zero)
        shading[pixel] = light * (np.float32(0.4) + np.float32(0.6) * occlusion[pixel])
    return shading
