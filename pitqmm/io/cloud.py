"""The point cloud."""

import numpy as np
from numpy.typing import ArrayLike

from pitqmm.common.errors import PitqmmError

MAX_POINTS = 200_000_000
GREY = 180  # stands in where a point has no colour
YUV = np.array([[0.2126, 0.7152, 0.0722], [-0.1146, -0.3854, 0.5], [0.5, -0.4542, -0.0458]])
"""BT.709, from RGB."""


class Cloud:
    """Points in their own coordinates, with or without colours.

    Attributes:
        xyz: (n, 3) contiguous and finite; float32 if it came so, otherwise float64, to keep survey coordinates.
        rgb: (n, 3) contiguous uint8, or None.
        normals: (n, 3) float64, or None. Only full-reference metrics use them.
        dropped: how many points were left out because a coordinate was not finite.
    """

    def __init__(self, xyz: ArrayLike, rgb: ArrayLike | None = None, normals: ArrayLike | None = None) -> None:
        """`rgb` is integers from 0 to 255, or floats from 0 to 1."""
        points = np.asarray(xyz)
        if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "iuf":
            raise PitqmmError(f"xyz must be numbers of shape (n, 3), not {points.dtype} of shape {points.shape}")
        check_point_count(len(points))
        colours, directions = (None if array is None else np.asarray(array) for array in (rgb, normals))
        for name, array in (("rgb", colours), ("normals", directions)):
            if array is not None and array.shape != points.shape:
                raise PitqmmError(f"{name} must have the shape of xyz, {points.shape}, not {array.shape}")
        self.dropped = 0
        if len(points) and not (np.isfinite(points.min()) and np.isfinite(points.max())):  # needs no temporary
            finite = np.isfinite(points).all(axis=1)
            self.dropped = len(points) - int(finite.sum())
            points = points[finite]
            colours, directions = (None if array is None else array[finite] for array in (colours, directions))
        if not len(points):
            raise PitqmmError("the cloud has no finite points" if self.dropped else "the cloud has no points")
        self.xyz: np.ndarray = np.ascontiguousarray(points, np.float32 if points.dtype == np.float32 else np.float64)
        self.rgb: np.ndarray | None = None if colours is None else _eight_bit(colours)
        self.normals: np.ndarray | None = None if directions is None else np.ascontiguousarray(directions, np.float64)

    def take(self, indices: np.ndarray) -> "Cloud":
        """Some of the points, in the order of `indices`."""
        rgb, normals = (None if array is None else array.take(indices, axis=0) for array in (self.rgb, self.normals))
        return Cloud(self.xyz.take(indices, axis=0), rgb, normals)

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        return f"Cloud({len(self):,} points, {'no colour' if self.rgb is None else 'coloured'})"


def check_point_count(count: int) -> None:
    """Refuse a cloud past the limit; readers call this with the count in the header, before they allocate."""
    if count > MAX_POINTS:
        raise PitqmmError(f"{count:,} points are more than the limit of {MAX_POINTS:,}; split the cloud into tiles")


def _eight_bit(rgb: np.ndarray) -> np.ndarray:
    if rgb.dtype != np.uint8:
        top = 1 if rgb.dtype.kind == "f" else 255
        if rgb.dtype.kind not in "iuf" or not (rgb.min() >= 0 and rgb.max() <= top):
            raise PitqmmError("rgb must be integers from 0 to 255, or floats from 0 to 1")
        rgb = np.rint(rgb * (255 / top))
    return np.ascontiguousarray(rgb, np.uint8)
