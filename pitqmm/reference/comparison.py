"""Measuring each file of a `VersionSet` against its original, as the records of `pitqmm compare`."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitqmm.common.errors import PitqmmError
from pitqmm.common.terminal import Record
from pitqmm.io.cloud import Cloud
from pitqmm.io.faults import naming
from pitqmm.io.part import Columns
from pitqmm.reference.facade import Reference
from pitqmm.reference.score import ReferenceResult
from pitqmm.reference.sequences import summarise_sequence
from pitqmm.reference.versions import VersionSet

if TYPE_CHECKING:
    from pitqmm.reference.rates.fields import RateLookup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ComparisonOptions:
    peak: float | None = None
    columns: Columns = None
    check_frames: bool = True
    include_pcqm: bool = False


class Comparator:
    """Keeps the most recent original, so that its versions share its index and its views.

    Without `rates`, a record has neither a rate nor a no-reference score.

    Attributes:
        no_reference_scorer: if set, it gives each record's `score`.
        on_reference_result: if set, it is called with each version and its result, and returns more fields.
    """

    def __init__(self, files: VersionSet, rates: "RateLookup | None", options: ComparisonOptions) -> None:
        self.files, self._rates, self._options = files, rates, options
        self.no_reference_scorer: Callable[[Any], Any] | None = None
        self.on_reference_result: Callable[[Path, ReferenceResult], Record] | None = None
        self._references: dict[Path, Reference] = {}
        self._frame_records: dict[Path, Record] = {}
        self._sequences = {frame: sequence for sequence, frames in files.sequences.items() for frame in frames}

    def load_reference(self, path: Path) -> Reference:
        if path not in self._references:
            options = self._options
            self._references.clear()
            self._references[path] = Reference(
                path, options.peak, columns=options.columns, check_frames=options.check_frames
            )
        return self._references[path]

    def measure_version(self, path: Path) -> Record:
        if (original_path := self.files.versions[path]) is None:
            raise PitqmmError(f"{path}: no original frame has its name or its number")
        reference = self.load_reference(original_path)
        original, (asset, version) = reference.original, reference.load_version(path)
        is_mesh = not isinstance(asset, Cloud)
        record = self._rates.describe_rate(path, len(original), is_mesh) if self._rates else {}
        with naming(path):
            psnrs = asdict(original.compare(version))
        record["reference"] = str(original_path)
        record |= {key: None if value == math.inf else value for key, value in psnrs.items()}  # JSON has no infinity
        reference_result = None
        with _set_optional_metric(record, "reference_score", path):
            reference_result = reference.scorer.score_version(asset)
            record["reference_score"] = reference_result.score
        if reference_result and self.on_reference_result:
            record |= self.on_reference_result(path, reference_result)
        if self._options.include_pcqm:
            with _set_optional_metric(record, "pcqm", path):
                record["pcqm"] = original.compute_pcqm(version)
        if self._rates:
            record |= {"point_count": len(original), "score": None, "out_of_range": ()}
        if self.no_reference_scorer:
            with _set_optional_metric(record, "score", path):
                result = self.no_reference_scorer(path if is_mesh else asset)
                record |= {"score": result.score, "out_of_range": result.out_of_range, "model": result.model}
        if path in self._sequences:
            record["sequence"] = str(self._sequences[path])
            self._frame_records[path] = record
        return record

    def summarise_sequence(self, sequence: Path) -> Record:
        """Call this after `measure_version` has been called for all of its frames."""
        assert self._rates
        records = list(filter(None, map(self._frame_records.get, self.files.sequences[sequence])))
        return summarise_sequence(sequence, records, self.files.originals, self._rates)


@contextmanager
def _set_optional_metric(record: Record, key: str, path: Path) -> Iterator[None]:
    """If the block can't compute `record[key]`, warn and leave it None, since the other metrics still hold."""
    record[key] = None
    try:
        yield
    except PitqmmError as error:
        log.warning(f"warning: {path}: it has no {key}: {error}")
