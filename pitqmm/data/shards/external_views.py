"""Decoding a cloud's pre-rendered projections into the six views of a Sample."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from pitqmm.cloud.render import VIEW_NAMES
from pitqmm.common.errors import PitqmmError
from pitqmm.io.faults import decoding, naming

MAX_VIEW_SIZE = 4096
_VIEW_COUNT = len(VIEW_NAMES)
_GRID_SHAPES = ((2, 3), (3, 2), (1, 6), (6, 1))
"""Rows and columns."""


def read_external_views(paths: Sequence[Path]) -> np.ndarray:
    """(6, size, size, 3) uint8, from six square images or from one grid, whose tiles are taken row by row."""
    if len(paths) == 1:
        return _read_tiles(paths[0], _GRID_SHAPES, "a grid of six square tiles (3x2, 2x3, 6x1 or 1x6)")
    if len(paths) != _VIEW_COUNT:
        raise PitqmmError(
            f"{paths[0].parent}: has {len(paths)} images ({', '.join(path.name for path in paths[:8])}); "
            f"expected {_VIEW_COUNT} views, or one grid of them"
        )
    paths = _sort_views(paths)
    views = [_read_tiles(path, [(1, 1)], "a square") for path in paths]
    for path, view in zip(paths, views, strict=True):
        if view.shape != views[0].shape:
            raise PitqmmError(
                f"{path}: is {view.shape[1]} pixels wide, but {paths[0].name} is {views[0].shape[1]}; "
                "the views of a cloud must have one size"
            )
    return np.concatenate(views)


def _sort_views(paths: Sequence[Path]) -> list[Path]:
    """In the order of `VIEW_NAMES` if the files end in those, and otherwise by name, with numbers by value."""
    by_view = {view: path for path in paths for view in VIEW_NAMES if path.stem.lower().endswith(view)}
    if len(by_view) == _VIEW_COUNT:
        return [by_view[view] for view in VIEW_NAMES]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.stem.lower()))


def _read_tiles(path: Path, grid_shapes: Sequence[tuple[int, int]], expected_shape: str) -> np.ndarray:
    """(tiles, size, size, 3) uint8. Transparent pixels become black, the background of pitqmm's own views."""
    with naming(path), path.open("rb") as stream, decoding("image"):
        try:
            image = Image.open(stream)
        except UnidentifiedImageError:
            raise PitqmmError("not an image in a known format; save it as PNG") from None
        width, height = image.size
        rows, columns = next((shape for shape in grid_shapes if shape[0] * width == shape[1] * height), (0, 0))
        if not rows:
            raise PitqmmError(f"is {width}x{height} pixels; expected {expected_shape}")
        if (size := height // rows) > MAX_VIEW_SIZE:
            raise PitqmmError(f"has views of {size:,} pixels a side; the maximum is {MAX_VIEW_SIZE:,}")
        if image.mode.startswith(("I", "F")):
            raise PitqmmError(f"has the pixel format {image.mode}, as a depth map does; expected 8-bit colour or grey")
        flattened = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    pixels = np.asarray(flattened)[..., :3]
    return pixels.reshape(rows, size, columns, size, 3).swapaxes(1, 2).reshape(-1, size, size, 3)
