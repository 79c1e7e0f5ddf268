"""Clouds and meshes with the spatial indices that the point-based metrics need, each built on first use."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.spatial import Cells, first_equal_rows
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.geometry.fitting import fit_normals
from pitqmm.geometry.kdtree import KdTree, build_tree
from pitqmm.geometry.search import Neighbours, find_equally_nearest, find_nearest
from pitqmm.geometry.triangles import TriangleIndex
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.io.surface import ColouredSurface

MESH_SAMPLE_COUNT = 500_000
_MAX_TIE_COUNT = 30  # as in pc_error
_NORMAL_NEIGHBOUR_COUNT = 12
_BLOCK_SIZE = 1 << 15
_WEIGHT_STEP = 2.0**-24  # the resolution of the float32 draws from which `ColouredSurface.sample` takes its weights

type CloudOrSurface = Cloud | ColouredSurface


class Matches(NamedTuple):
    """For each query point, its equally near rows of `xyz`, `rgb` and `normals`."""

    neighbours: Neighbours
    xyz: np.ndarray
    rgb: np.ndarray | None
    normals: np.ndarray | None = None
    """A mesh's face normals. Those of a cloud depend on whether it is the reference, and are not set here."""


class IndexedCloud:
    def __init__(self, source: Cloud) -> None:
        self.source = source

    @cached_property
    def tree(self) -> KdTree:
        """Over all the points of `source`, duplicates included."""
        return build_tree(self.source.xyz)

    @property
    def points(self) -> Cloud:
        """The distinct points in float64, with the mean colour and the first normal of their duplicates."""
        return self._merged[0]

    @cached_property
    def file_normals(self) -> np.ndarray | None:
        """Unit normals of `points`, if usable. Exporters without any often write zeros, which would make D2 perfect."""
        normals = self.points.normals
        if normals is None or not np.isfinite(normals).all() or normals.any(axis=1).mean() <= 0.99:
            return None
        return _normalise_rows(normals)

    @cached_property
    def normals(self) -> np.ndarray:
        return estimate_normals(self._merged[1]) if self.file_normals is None else self.file_normals

    def match(self, queries: np.ndarray) -> Matches:
        points, tree = self._merged
        blocks = map_in_threads(
            lambda block: find_equally_nearest(tree, block, _MAX_TIE_COUNT), _split_blocks(queries), cores()
        )
        return Matches(Neighbours(*_join_blocks(list(blocks))), points.xyz, points.rgb)

    @cached_property
    def _merged(self) -> tuple[Cloud, KdTree]:
        cloud = merge_duplicates(self.source)
        tree = self.tree if cloud is self.source else build_tree(cloud.xyz)
        rgb, normals = (
            None if array is None else array.take(tree.order, axis=0) for array in (cloud.rgb, cloud.normals)
        )
        return Cloud(tree.points, rgb, normals), tree


class IndexedMesh:
    def __init__(self, source: ColouredSurface) -> None:
        self.source = source

    @cached_property
    def points(self) -> Cloud:
        """Samples of the surface, uniform by area."""
        return self.source.sample(MESH_SAMPLE_COUNT, 0)

    @cached_property
    def normals(self) -> np.ndarray:
        """The face normal at each of `points`."""
        offsets, faces, _, _ = self._find_closest(self.points.xyz)
        return self._face_normals.take(faces[offsets[:-1]], axis=0)

    def match(self, queries: np.ndarray) -> Matches:
        offsets, faces, weights, xyz = self._find_closest(queries)
        neighbours = Neighbours(offsets, np.arange(len(faces), dtype=np.int32))
        return Matches(neighbours, xyz, self._look_up_colours(faces, weights), self._face_normals.take(faces, axis=0))

    def _find_closest(self, queries: np.ndarray) -> list[np.ndarray]:
        index = self._index
        blocks = map_in_threads(
            lambda block: index.find_closest(block, _MAX_TIE_COUNT), _split_blocks(queries), cores()
        )
        return _join_blocks(list(blocks))

    def _look_up_colours(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """Rounding `weights` recovers a sample's own draws, so that an identical surface gives identical colours."""
        if not self.source.has_colour:
            return None
        order = np.argsort(faces, kind="stable")
        draws = np.rint(weights.take(order, axis=0) / _WEIGHT_STEP) * _WEIGHT_STEP
        draws[:, 1] = np.minimum(draws[:, 0] + draws[:, 1], 1)
        counts = np.bincount(faces, minlength=len(self.source.corners))
        sorted_rgb = self.source.colours(counts, draws.astype(np.float32))
        assert sorted_rgb is not None
        rgb = np.empty_like(sorted_rgb)
        rgb[order] = sorted_rgb
        return rgb

    @cached_property
    def _index(self) -> TriangleIndex:
        return TriangleIndex(self.source.corners)

    @cached_property
    def _face_normals(self) -> np.ndarray:
        corners = self.source.corners
        return _normalise_rows(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))


type IndexedAsset = IndexedCloud | IndexedMesh


def to_cloud_or_surface(asset: Asset | ColouredSurface) -> CloudOrSurface:
    return ColouredSurface(asset) if isinstance(asset, list) else asset


def index_asset(asset: CloudOrSurface) -> IndexedAsset:
    return IndexedCloud(asset) if isinstance(asset, Cloud) else IndexedMesh(asset)


def merge_duplicates(cloud: Cloud) -> Cloud:
    """`cloud` itself if its points are distinct. Mean colours are truncated, as in pc_error."""
    first_equal = first_equal_rows(np.add(cloud.xyz, 0.0, dtype=np.float64).view(np.int64))  # -0.0 + 0.0 is 0.0
    cells = Cells.from_first_equal(first_equal)
    if len(cells.first) == len(cloud):
        return cloud
    merged = cloud.take(cells.first)
    if cloud.rgb is not None:
        merged.rgb = cells.means(cloud.rgb).astype(np.uint8)
    return merged


def estimate_normals(tree: KdTree) -> np.ndarray:
    """(n, 3) unit normals, of either sign, of the planes that best fit the neighbours of each of `tree.points`."""

    def fit_block(queries: np.ndarray) -> np.ndarray:
        return fit_normals(tree.points, queries, find_nearest(tree, queries, _NORMAL_NEIGHBOUR_COUNT))

    return np.concatenate(list(map_in_threads(fit_block, _split_blocks(tree.points), cores())))


def _split_blocks(queries: np.ndarray) -> list[np.ndarray]:
    return [queries[start : start + _BLOCK_SIZE] for start in range(0, len(queries), _BLOCK_SIZE)]


def _join_blocks(blocks: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Concatenate blocks of compressed sparse rows, each of which is its offsets followed by its arrays."""
    offsets, *arrays = zip(*blocks, strict=True)
    return [np.cumsum(np.concatenate([[0], *map(np.diff, offsets)])), *map(np.concatenate, arrays)]


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ni,ni->n", vectors, vectors))[:, None]
    return vectors / np.where(lengths > 0, lengths, 1)
