"""The fields of a version's record that describe its codec and its rate."""

from collections.abc import Mapping
from pathlib import Path

from pitqmm.common.terminal import Record
from pitqmm.reference.rates.bitstreams import BitstreamFinder, Rate, measure_files
from pitqmm.reference.rates.rate_table import RateTable


class RateLookup:
    """Takes each rate from `table_path` if it has a row for the version, and otherwise from the version's files.

    With `use_file_sizes`, each file is its own bitstream.
    """

    def __init__(
        self,
        codecs: Mapping[Path, str],
        table_path: Path | None = None,
        sheet: str | None = None,
        use_file_sizes: bool = False,
    ) -> None:
        self._codecs, self._use_file_sizes = codecs, use_file_sizes
        self._table = RateTable(table_path, codecs, sheet) if table_path else None
        self._finder = BitstreamFinder()

    def describe_rate(self, version: Path, point_count: int, is_mesh: bool = False) -> Record:
        """`point_count` is the original's. Without a rate, `bytes` is the file's size and `bitstream` is None."""
        rate = self.find_rate(version, point_count, is_mesh) or Rate(8 * version.stat().st_size, ())
        return {"codec": self._codecs[version]} | build_rate_fields(rate, point_count)

    def find_rate(self, version: Path, point_count: int, is_mesh: bool = False) -> Rate | None:
        """`version` may be a directory of frames. A mesh's GLB is its own bitstream, unless it has one beside it."""
        if self._table and (rate := self._table.find_rate(version, point_count)):
            return rate
        files = [version] if self._use_file_sizes and version.is_file() else self._finder.find_files(version)
        if not files and is_mesh and version.suffix.lower() == ".glb":
            files = [version]
        return measure_files(files) if files else None


def build_rate_fields(rate: Rate, point_count: int) -> Record:
    return {
        "bytes": round(rate.bits / 8),
        "bitstream": "; ".join(map(str, rate.sources)) or None,
        "bits_per_point": rate.bits / point_count,
        "geometry_bits_per_point": None if rate.geometry_bits is None else rate.geometry_bits / point_count,
        "attribute_bits_per_point": None if rate.attribute_bits is None else rate.attribute_bits / point_count,
    }
