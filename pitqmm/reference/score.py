"""The full-reference score: how much a version's rendered views differ from the original's."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.io.surface import ColouredSurface
from pitqmm.reference.calibration import load_calibration
from pitqmm.reference.distortion import (
    CELL_SIZE,
    LocalMoments,
    ViewPyramid,
    build_pyramid,
    compute_distortion,
    measure_moments,
)
from pitqmm.reference.heat_map import DamagedView, compute_face_damage, compute_point_damage
from pitqmm.reference.pictures import PictureSet, draw_picture_set, plan_shots
from pitqmm.reference.pooling import DistortionMap, convert_to_damage, pool_to_score
from pitqmm.render.camera import View
from pitqmm.render.framing import frame_asset
from pitqmm.render.lighting import get_relief
from pitqmm.render.materials import Features
from pitqmm.render.views import render_views

_HEAT_MAP_POINT_COUNT = 500_000


class Appearance(NamedTuple):
    """How both assets of a pair are drawn. What one's format cannot store is no difference between them."""

    features: Features
    relief: float

    @classmethod
    def select(cls, original: Asset, version: Asset) -> "Appearance":
        features = (Features.detect([] if isinstance(asset, Cloud) else asset) for asset in (original, version))
        return cls(Features.intersect(*features), min(get_relief(original), get_relief(version)))


class ReferenceScorer:
    """One original, with its cameras and views, against which any number of versions are scored. Thread-safe."""

    def __init__(self, original: Asset) -> None:
        self.calibration = load_calibration()
        self.original, self.cameras = original, frame_asset(original, self.calibration.render)
        self._prepared_views: dict[Appearance, list[tuple[ViewPyramid, np.ndarray]]] = {}
        self._lock = threading.Lock()

    def score_version(self, version: Asset) -> "ReferenceResult":
        """`version` is a cloud or a mesh in the original's coordinates."""
        parameters = self.calibration.parameters
        maps = [
            DistortionMap(compute_distortion(moments, parameters), moments.coverage)
            for moments in self.measure_version(version)
        ]
        return ReferenceResult(pool_to_score(maps, self.cameras, parameters), maps, self, version)

    def measure_version(self, version: Asset) -> Iterator[LocalMoments]:
        """The moments for each camera. Cells where the original shows a backdrop have no coverage."""
        appearance = Appearance.select(self.original, version)
        views = render_views(version, self.cameras, appearance.features)
        for view, (original, foreground) in zip(views, self._get_prepared_views(appearance), strict=True):
            moments = measure_moments(original, build_pyramid(view, appearance.relief))
            yield moments._replace(coverage=moments.coverage * foreground)

    def _get_prepared_views(self, appearance: Appearance) -> list[tuple[ViewPyramid, np.ndarray]]:
        with self._lock:
            if appearance not in self._prepared_views:
                self._prepared_views[appearance] = [
                    (build_pyramid(view, appearance.relief), _measure_foreground(view))
                    for view in render_views(self.original, self.cameras, appearance.features)
                ]
            return self._prepared_views[appearance]


@dataclass(frozen=True, eq=False)
class ReferenceResult:
    """`score` is from 1 to `IDENTICAL_SCORE`. The methods render the version again."""

    score: float
    maps: list[DistortionMap] = field(repr=False)
    _scorer: ReferenceScorer = field(repr=False)
    _version: Asset = field(repr=False)

    def compute_damage(self) -> np.ndarray:
        """float32 from 0 to 1 for each point of the version, or each face in the order of `View.indices`."""
        if isinstance(self._version, Cloud):
            return self.build_heat_map()[1]
        return compute_face_damage(self._version, self._render_damaged_views())

    def build_heat_map(self) -> tuple[Cloud, np.ndarray]:
        """The version's points, or samples of its surface, and their (n,) float32 damage from 0 to 1."""
        version = self._version
        cloud = version if isinstance(version, Cloud) else ColouredSurface(version).sample(_HEAT_MAP_POINT_COUNT, 0)
        return cloud, compute_point_damage(cloud.xyz, self._render_damaged_views())

    def draw_pictures(self) -> list[PictureSet]:
        """Two overviews, and then the worst spot."""
        coverages = [coverage for _, coverage in self.maps]
        shots = plan_shots(self._scorer.cameras, self._compute_cell_damage(), coverages)
        appearance, cameras = Appearance.select(self._scorer.original, self._version), [shot.camera for shot in shots]
        original_views = render_views(self._scorer.original, cameras, appearance.features)
        version_views = render_views(self._version, cameras, appearance.features)
        return [
            draw_picture_set(shot, original, version, appearance.relief)
            for shot, original, version in zip(shots, original_views, version_views, strict=True)
        ]

    def _compute_cell_damage(self) -> list[np.ndarray]:
        return [convert_to_damage(distortion, self._scorer.calibration.parameters) for distortion, _ in self.maps]

    def _render_damaged_views(self) -> list[DamagedView]:
        features = Appearance.select(self._scorer.original, self._version).features
        views = render_views(self._version, self._scorer.cameras, features)
        return list(map(DamagedView, views, self._compute_cell_damage()))


def _measure_foreground(view: View) -> np.ndarray:
    """The fraction of each cell that shows no floor or backdrop."""
    height, width = (side // CELL_SIZE for side in view.camera.shape)
    if not len(view.camera.backdrops):
        return np.ones((height, width), np.float32)
    return 1 - view.find_backdrop_pixels().reshape(height, CELL_SIZE, width, CELL_SIZE).mean((1, 3), np.float32)
