"""A cloud made ready for pictures: its frame without the strays, its spacing, and cameras that fit it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from pitqmm.cloud.display.light import fitted_normals, lighting, paint
from pitqmm.cloud.display.raster import Camera, Radii, Raster, rasterise
from pitqmm.cloud.normalise import normalise
from pitqmm.cloud.spatial import Grid, first_equal_rows, plane_normals
from pitqmm.io.cloud import Cloud

_SAMPLE, _PROBES = 30_000, 2_000
_NEIGHBOURS = 12  # of random points, a disc that holds 12 on average is empty once in 160,000 times
_LEAST_DOT = 1 / 1000  # an outlier's radius, so that a close-up shows it
_SPARSE = 1 / 110  # of the cloud's size; at a wider spacing its points are drawn apart


class View(NamedTuple):
    camera: Camera
    raster: Raster
    light: np.ndarray
    solid: float
    """How many pixels around its points the surface is drawn solid."""

    def at_pixels(self, values: np.ndarray) -> np.ndarray:
        """The value of each pixel's point, from one for each point. The ground gets an arbitrary one."""
        return values.take(self.raster.point, axis=0)

    def picture(self, colours: np.ndarray, relief: float) -> Image.Image:
        """From (size, size, 3) uint8 colours. `relief`, from 0 to 1, is how much the light counts."""
        return Image.fromarray(paint(self.raster, colours, self.light, relief, self.solid))


class Scene:
    """Its unit is the cloud's size: the longest side of the box around its bulk.

    Attributes:
        frame: the middle of that box and its size, in the file's coordinates.
        xyz: (n, 3) float32, all the points in that frame.
        sample: the indices of up to 30,000, without strays and repeats.
        probes: the first of them, which have `probe_normals`.
        spacing: the side of the square of surface that a typical point stands for.
        sample_spacing: the same for the sample.
    """

    def __init__(self, cloud: Cloud, is_mesh: bool = False) -> None:
        """A mesh's points only stand for its surface, which is closed however few they are."""
        drawn = np.random.default_rng(0).choice(len(cloud), min(len(cloud), _SAMPLE), replace=False)
        sample = drawn[_distinct(normalise(cloud.xyz[drawn], (cloud.xyz[drawn[0]].astype(np.float64), 1.0)))]
        points = cloud.xyz[sample].astype(np.float64)
        distances = np.abs(points - np.median(points, axis=0)).max(axis=1)
        near = distances <= 3 * np.quantile(distances, 0.9)
        low, high = extent(points[near])
        self.frame = (low + high) / 2, float((high - low).max()) or 1.0
        self.xyz, self.sample = normalise(cloud.xyz, self.frame), sample[near]
        self.probes = self.sample[:_PROBES]
        # A coarse grid's repeats, or a sensor's zeros, would slow the search many times.
        searched = self.xyz[_distinct(self.xyz)] if len(sample) < 0.9 * len(drawn) else self.xyz
        around = searched[Grid(searched).nearest(self.xyz[self.probes], _NEIGHBOURS + 1)]
        self.probe_normals = plane_normals(around)
        usual, widest = _gaps(around, self.probe_normals)
        self.spacing = usual * np.sqrt(np.pi / _NEIGHBOURS)
        self.sample_spacing = self.spacing * np.sqrt(len(searched) / len(sample))
        self._solid = 1.2 * usual if self.spacing < _SPARSE else 0.35 * np.sqrt(2 * _SPARSE * self.spacing)
        self._normals = None
        if is_mesh:
            self._solid, self._normals = np.inf, cloud.normals
        self._radii = Radii(usual, widest, max(min(0.5 * self.spacing, self._solid), _LEAST_DOT))

    def fit(self, axes: np.ndarray) -> Camera:
        """The camera with these axes that shows the whole cloud."""
        low, high = extent(self.xyz[self.sample] @ axes.T)
        return Camera(axes, (low + high) / 2 @ axes, 1.1 * float((high - low)[:2].max()) or 1.0)

    def view(self, camera: Camera, size: int) -> View:
        scale = size / camera.width
        raster = rasterise(self.xyz, camera, size, self._radii)
        spacing = min(self.spacing * scale, size)
        if self._normals is None:
            normals = fitted_normals(raster, spacing)
        else:
            normals = (self._normals.take(raster.point, axis=0) @ camera.axes.T).astype(np.float32)
        return View(camera, raster, lighting(raster, normals, spacing), max(self._solid * scale, 1.5))


def extent(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of (n, 3) coordinates, without the outermost one in 2,000."""
    ordered, skipped = np.sort(np.ascontiguousarray(points.T)), len(points) // 2000
    return ordered[:, skipped], ordered[:, -1 - skipped]


def _distinct(xyz: np.ndarray) -> np.ndarray:
    """The indices of the first point at each position."""
    return np.flatnonzero(first_equal_rows(xyz.view(np.int32)) == np.arange(len(xyz)))


def _gaps(around: np.ndarray, normals: np.ndarray) -> tuple[float, float]:
    """The radius of a usual neighbourhood, and of one in the sparsest part of the surface, by area.

    Only flat ones count for the second: closing the gaps between outliers would hide the object.
    """
    radii = np.linalg.norm(around[:, -1] - around[:, 0], axis=1)
    usual, is_flat = float(np.median(radii)), np.einsum("nki,ni->nk", around, normals).std(axis=1) < 0.08 * radii
    radii = np.sort(radii[(radii <= usual) | (is_flat & (radii < 8 * usual))])
    areas = np.cumsum(np.square(radii))
    return usual, max(usual, float(radii[np.searchsorted(areas, 0.97 * areas[-1])]))
