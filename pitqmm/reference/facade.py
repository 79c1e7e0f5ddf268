"""The reference score of files, arrays and other libraries' objects, read once for the score and the PSNRs alike."""

from contextlib import nullcontext
from functools import cached_property
from os import PathLike

from pitqmm.common.scope import to_path
from pitqmm.io.cloud import Cloud
from pitqmm.io.faults import naming
from pitqmm.io.part import Columns
from pitqmm.io.read import Asset, CloudSource, read_asset
from pitqmm.reference.assets import IndexedAsset
from pitqmm.reference.original import Original
from pitqmm.reference.score import ReferenceScorer


def compute_reference_score(original: CloudSource, version: CloudSource, *, columns: Columns = None) -> float:
    """Score how much `version` looks like `original`, from 1 to 4.6. The arguments are those of `Reference`."""
    return Reference(original, columns=columns).compute_score(version)


class Reference:
    """An original cloud or mesh, which keeps its views and its spatial index for all the versions that it scores.

    Args:
        source: a path, a Cloud, an (n, 3) or (n, 6) array or tensor, or an object of trimesh, Open3D or PyTorch3D.
        peak, columns, check_frames: as for `Original`.

    Attributes:
        original: gives the PSNRs and PCQM.
    """

    def __init__(
        self, source: CloudSource, peak: float | None = None, *, columns: Columns = None, check_frames: bool = True
    ) -> None:
        self._columns = columns
        geometry = self._read_source(source, normals=True)
        self.original = Original(geometry, peak, columns=columns, check_frames=check_frames)
        self._asset = _select_asset(geometry, self.original.source)

    @cached_property
    def scorer(self) -> ReferenceScorer:
        return ReferenceScorer(self._asset)

    def compute_score(self, version: CloudSource) -> float:
        """Raise PitqmmError if `version` can't be read, or is not in the original's coordinate frame."""
        return self.scorer.score_version(self.load_version(version)[0]).score

    def load_version(self, source: CloudSource) -> tuple[Asset, IndexedAsset]:
        """Read a version and check its frame. Return it as `scorer` takes it, and as `original` does."""
        geometry = self._read_source(source, normals=False)
        with (
            naming(to_path(source)) if isinstance(source, str | PathLike) and geometry is not source else nullcontext()
        ):
            indexed = self.original.index_version(geometry)
        return _select_asset(geometry, indexed.source), indexed

    def _read_source(self, source: CloudSource, normals: bool) -> Asset | str | PathLike[str]:
        """An SPZ file stays a path, from which `Original` knows that its axes may need converting."""
        if isinstance(source, str | PathLike) and to_path(source).suffix.lower() == ".spz":
            return source
        return read_asset(source, normals=normals, columns=self._columns)


def _select_asset(geometry: object, measured: object) -> Asset:
    """Return a mesh's parts as they were read, and a cloud as `Original` measures it."""
    asset = geometry if isinstance(geometry, list) else measured
    assert isinstance(asset, Cloud | list)
    return asset
