"""One original, measured against any number of its versions."""

import logging
import math
from contextlib import nullcontext
from functools import cached_property
from os import PathLike

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import to_path
from pitqmm.io.cloud import Cloud
from pitqmm.io.faults import naming
from pitqmm.io.part import Columns
from pitqmm.io.read import Asset, read_source
from pitqmm.io.surface import ColouredSurface
from pitqmm.reference.assets import IndexedAsset, IndexedCloud, IndexedMesh, index_asset, to_cloud_or_surface
from pitqmm.reference.frames import FrameSample, negate_y_and_z
from pitqmm.reference.pcqm import PcqmReference
from pitqmm.reference.psnr import Comparison, compute_psnrs, default_peak

log = logging.getLogger(__name__)

type Source = Asset | ColouredSurface | str | PathLike[str]


def compare(reference: Source, distorted: Source, peak: float | None = None, *, columns: Columns = None) -> Comparison:
    """The PSNRs of a cloud or mesh against its original. The arguments are those of `Original`."""
    return Original(reference, peak, columns=columns).compare(distorted)


class Original:
    """A reference that keeps its spatial index, normals and PCQM features for all the versions that it measures.

    Args:
        reference: a path, a Cloud, a ColouredSurface, or the result of `read_asset`.
        peak: of the geometry PSNRs; by default, `default_peak`.
        columns: for every file, as in `read_cloud`.
        check_frames: whether to refuse a version in another coordinate frame.

    Attributes:
        source: the cloud or mesh.
    """

    def __init__(
        self, reference: Source, peak: float | None = None, *, columns: Columns = None, check_frames: bool = True
    ) -> None:
        if peak is not None and not 0 < peak < math.inf:
            raise PitqmmError(f"the peak must be a positive number, such as 1023 for a 10-bit grid, not {peak}")
        self._is_spz = _is_spz_path(reference)
        if isinstance(reference, str | PathLike):
            reference = read_source(to_path(reference), normals=True, columns=columns)
        self.source = to_cloud_or_surface(reference)
        self._indexed, self._columns, self._check_frames = index_asset(self.source), columns, check_frames
        self._peak = float(peak or default_peak(self.source))

    @property
    def is_mesh(self) -> bool:
        return not isinstance(self.source, Cloud)

    def __len__(self) -> int:
        """The number of points, or of a mesh's vertices."""
        return len(self.source) if isinstance(self.source, Cloud) else self.source.vertex_count

    def index_version(self, version: Source | IndexedAsset) -> IndexedAsset:
        """Read a version and check its frame. Pass the result to several metrics to share that work and its index.

        If either file is SPZ, whose writers may or may not convert the axes, the result's `source` is in the
        reference's convention.
        """
        if isinstance(version, IndexedCloud | IndexedMesh):
            return version
        asset = read_source(to_path(version), columns=self._columns) if isinstance(version, str | PathLike) else version
        asset = to_cloud_or_surface(asset)
        if self._check_frames:
            may_be_converted = self._is_spz or _is_spz_path(version)
            if may_be_converted and isinstance(asset, Cloud) and self._frame_sample.fits_negated_y_and_z(asset):
                log.warning("note: the version's y and z are negated to match the reference, as SPZ's axes require")
                asset = negate_y_and_z(asset)
            with naming(to_path(version)) if isinstance(version, str | PathLike) else nullcontext():
                self._frame_sample.check_version(asset)
        return index_asset(asset)

    def compare(self, distorted: Source | IndexedAsset) -> Comparison:
        return compute_psnrs(self._indexed, self.index_version(distorted), self._peak)

    def compute_pcqm(self, distorted: Source | IndexedAsset) -> float:
        """PCQM, which is 0 for identical clouds and grows with the distortion."""
        version, rgb = _require_coloured_cloud(self.index_version(distorted), "version")
        return self._pcqm_reference.compute_pcqm(version.tree, rgb)

    @cached_property
    def _frame_sample(self) -> FrameSample:
        return FrameSample(self.source)

    @cached_property
    def _pcqm_reference(self) -> PcqmReference:
        reference, rgb = _require_coloured_cloud(self._indexed, "reference")
        return PcqmReference(reference.tree, rgb)


def _is_spz_path(source: object) -> bool:
    return isinstance(source, str | PathLike) and to_path(source).suffix.lower() == ".spz"


def _require_coloured_cloud(asset: IndexedAsset, role: str) -> tuple[IndexedCloud, np.ndarray]:
    if not isinstance(asset, IndexedCloud):
        raise PitqmmError(f"PCQM is defined for point clouds, and the {role} is a mesh")
    if asset.source.rgb is None:
        raise PitqmmError(f"PCQM needs colours, and the {role} has none")
    return asset, asset.source.rgb
