"""Orthographic cameras, and the per-pixel buffers that they produce."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

SIZE_MULTIPLE = 16
"""Image sides are multiples of this, so that they can be halved four times."""


class Sphere(NamedTuple):
    """In the file's coordinates."""

    centre: tuple[float, float, float]
    radius: float


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel (row, column) has its centre at x = column + 0.5, y = row + 0.5. Depth is in pixels, away from it.

    Attributes:
        axes: (3, 3), whose rows point right, up and towards the viewer, in the file's coordinates.
        bounds: only what lies inside is drawn. Its centre has depth 0.
        origin: the x and y of the centre of `bounds`.
        pixel_size: in the file's units.
        shape: (height, width).
        weight: this view's share of a pooled score; the weights of a frame add up to 1.
        backdrops: (k, 4) planes (a, b, c, d). A point with ax + by + cz + d < 0 belongs to a floor or a backdrop.
    """

    axes: np.ndarray
    bounds: Sphere
    origin: tuple[float, float]
    pixel_size: float
    shape: tuple[int, int]
    weight: float = 1.0
    backdrops: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    @property
    def matrix(self) -> np.ndarray:
        """(3, 3), from an offset from the centre of `bounds` to an offset in x, y and depth."""
        return self.axes * np.array([[1], [-1], [-1]]) / self.pixel_size

    def project_points(self, xyz: np.ndarray) -> np.ndarray:
        """(..., 3) x, y and depth of (..., 3) points in the file's coordinates."""
        return (xyz - np.array(self.bounds.centre)) @ self.matrix.T + (*self.origin, 0)

    def unproject_points(self, projected: np.ndarray) -> np.ndarray:
        """The inverse of `project_points`."""
        return (projected - (*self.origin, 0)) @ self.matrix * self.pixel_size**2 + self.bounds.centre

    def zoom_to(self, x: float, y: float, span: float, size: int) -> "Camera":
        """A camera of `size` pixels a side that shows a square of `span` of this one's pixels around (x, y)."""
        zoom = size / span
        origin = ((self.origin[0] - x) * zoom + size / 2, (self.origin[1] - y) * zoom + size / 2)
        return Camera(self.axes, self.bounds, origin, self.pixel_size / zoom, (size, size), backdrops=self.backdrops)


class View(NamedTuple):
    """What one camera sees. Arrays are (height, width, ...), and their values are arbitrary where `coverage` is 0.

    Attributes:
        colour: (..., 3) uint8 sRGB, unlit and not multiplied by `coverage`; `GREY` for an asset without colour.
        normal: (..., 3) float32 unit shading normals along the camera's axes.
        occlusion: float32 from the occlusion map, 1 where there is none.
        coverage: float32 opacity from 0 to 1.
        splat_size: float32, the spacing of the points in pixels; 0 for a mesh.
        depth: float32, infinite where nothing is drawn.
        indices: int32, the point or the face that shows, or -1. Faces are counted by part, and then by instance.
    """

    camera: Camera
    colour: np.ndarray
    normal: np.ndarray
    occlusion: np.ndarray
    coverage: np.ndarray
    splat_size: np.ndarray
    depth: np.ndarray
    indices: np.ndarray

    @classmethod
    def create_empty(cls, camera: Camera) -> "View":
        shape = camera.shape
        return cls(
            camera,
            colour=np.zeros((*shape, 3), np.uint8),
            normal=np.zeros((*shape, 3), np.float32),
            occlusion=np.ones(shape, np.float32),
            coverage=np.zeros(shape, np.float32),
            splat_size=np.zeros(shape, np.float32),
            depth=np.full(shape, np.inf, np.float32),
            indices=np.full(shape, -1, np.int32),
        )

    def find_backdrop_pixels(self) -> np.ndarray:
        """(height, width) bool: the pixels that show a floor or a backdrop."""
        is_backdrop = np.zeros(self.camera.shape, np.bool_)
        if len(planes := self.camera.backdrops):
            rows, columns = np.nonzero(self.indices >= 0)
            xyz = self.camera.unproject_points(np.column_stack([columns + 0.5, rows + 0.5, self.depth[rows, columns]]))
            is_backdrop[rows, columns] = (xyz @ planes[:, :3].T + planes[:, 3] < 0).any(axis=1)
        return is_backdrop
