"""The self-contained HTML page of `compare` and `sweep`: versions beside their original, and tables."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.outputs import write_output_text
from pitqmm.common.terminal import Record
from pitqmm.reference.pooling import IDENTICAL_SCORE
from pitqmm.reference.score import ReferenceResult
from pitqmm.report.comparison_text import COLUMNS, format_cell, list_bd_rate_rows, list_notes
from pitqmm.report.sweep_text import describe_choice, list_trial_rows

MAX_SECTION_COUNT = 24
"""The most versions that get pictures, which take about half a megabyte each."""


class _Table(NamedTuple):
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    number_count: int = 0
    """How many leading columns hold numbers."""


class _PictureRow(NamedTuple):
    caption: str
    original_uri: str
    version_uri: str
    heat_uri: str


class _Section(NamedTuple):
    name: str
    score: float
    picture_rows: list[_PictureRow]


class ComparisonPage:
    """Collects the pictures of the lowest-scoring versions as they are measured."""

    def __init__(self) -> None:
        self._sections: list[_Section] = []
        self._version_count = 0

    def add_version(self, name: str, result: ReferenceResult) -> None:
        self._version_count += 1
        if len(self._sections) == MAX_SECTION_COUNT:
            if result.score >= (best := max(self._sections, key=lambda section: section.score)).score:
                return
            self._sections.remove(best)
        rows = [_PictureRow(caption, *map(_encode_picture, images)) for caption, *images in result.draw_pictures()]
        self._sections.append(_Section(name, result.score, rows))

    def write_comparison(self, path: Path, title: str, records: Sequence[Record], bd_rates: Sequence[Record]) -> None:
        measured = [record for record in records if "error" not in record]
        keys = [key for key in COLUMNS if any(format_cell(record, key) != "-" for record in measured)]
        rows = [
            [*(format_cell(record, key) for key in keys), record["file"], ", ".join(list_notes(record))]
            for record in measured
        ]
        tables = [_Table("Versions", [*(COLUMNS[key].heading for key in keys), "file", ""], rows, len(keys))]
        if errors := [[record["error"]] for record in records if "error" in record]:
            tables.append(_Table("Not measured", ["error"], errors))
        for result in bd_rates:
            caption = f"BD-rate of {result['codec']} against {result['anchor']}"
            tables.append(_Table(caption, ["metric", "BD-rate"], list_bd_rate_rows(result)))
        is_truncated = self._version_count > len(self._sections)
        note = f"Only the {len(self._sections)} lowest-scoring versions have pictures." if is_truncated else ""
        self._write_page(path, title, note, tables, [])

    def write_sweep(self, path: Path, record: Record) -> None:
        table = _Table("Trials", ["bytes", "score", "result", "setting"], list_trial_rows(record), 2)
        note = f"The smallest encoding that reaches {record['min_score']:g} is {describe_choice(record)}."
        self._write_page(path, f"Sweep of {Path(record['file']).name}", note, [], [table])

    def _write_page(
        self, path: Path, title: str, note: str, leading_tables: list[_Table], trailing_tables: list[_Table]
    ) -> None:
        environment = Environment(
            loader=PackageLoader("pitqmm.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        text = environment.get_template("comparison.html").render(
            checksum_placeholder=CHECKSUM_PLACEHOLDER,
            identical_score=IDENTICAL_SCORE,
            title=title,
            note=note,
            leading_tables=leading_tables,
            trailing_tables=trailing_tables,
            sections=self._sections,
            section_ids={section.name: f"version-{index}" for index, section in enumerate(self._sections, 1)},
        )
        write_output_text(path, text)


def _encode_picture(image: Image.Image) -> str:
    """Return a data URI. The quality is high, since the pictures are inspected for compression artefacts."""
    image.save(stream := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
