"""Scored files as one self-contained page: a summary, a sortable table, and each file's pictures and causes."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL import Image

from pitqmm.common.errors import PitqmmError
from pitqmm.common.heatmaps import heat_colours
from pitqmm.common.page import Cell, image, link, sortable_grid, tag, write_page
from pitqmm.scoring.pictures import Pair, draw_pictures
from pitqmm.scoring.results import Finding, HeatMap, Score, describe_finding, describe_range
from pitqmm.scoring.scorer import Scorer

_IN_MEMORY = 8 << 20  # bytes of pictures; more go to a temporary file
_HEADER = ("File", "Score", "Level", "Causes", "Limited by", "Local finding", "Note")
# With content-visibility, the browser lays out and decodes only the sections near the window.
_STYLE = """
.summary { display: flex; flex-wrap: wrap; gap: .5rem 3rem } .summary p { margin: 0 }
.summary strong, h3 { display: block; font-size: 1.5rem; margin: 0 }
.sortable td:first-child { min-width: 8rem; width: 25%; max-width: 22rem }
.sortable td:is(:first-child, :last-child) { overflow-wrap: anywhere }
.sortable td:nth-child(n + 4) { min-width: 6rem }
section { content-visibility: auto; contain-intrinsic-size: auto 48rem; border-top: 1px solid #ddd; margin-top: 2rem }
section { display: grid; grid-template-columns: 1fr 19rem; gap: 0 1.5rem; align-content: start }
h2 { grid-column: 1 / -1; font-size: 1.15rem; margin: .7rem 0 } h4 { margin: 1rem 0 .2rem } h4 + p, ol { margin-top: 0 }
ol { padding-left: 1.3rem } small, figcaption { font-size: 13px; color: #555 } li small { display: block }
.pictures { display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px; align-content: start }
.pictures figure { display: grid; gap: 4px; margin: 0; align-content: end }
.pictures img { width: 100%; aspect-ratio: 1 }
.legend { grid-column: 1 / -1; margin: .2rem 0; font-size: 13px; color: #555 }
.legend i { display: inline-block; width: 9rem; height: .8rem; vertical-align: -1px; print-color-adjust: exact }
.warning { background: #fff6d6; border-left: 3px solid #b97d00; padding: .3rem .6rem }
.pictures { grid-area: 2 / 1 } .details { grid-area: 2 / 2 }
.details td { border: 0; padding: 0 .6rem 0 0 } meter { width: 9rem }
@media (width < 60rem) { section { grid-template-columns: 1fr } .details, .pictures { grid-area: auto } }
@media (width < 36rem) {
  .pictures { grid-template-columns: 1fr } .pictures figure { grid-template-columns: 1fr 1fr }
  figcaption { grid-column: 1 / -1 }
}
@media print { section { content-visibility: visible; break-inside: avoid } }
"""
_LEGEND = (
    '<p class="legend">Damage: none <i role="img" aria-label="from dark purple to yellow"></i> as bad as can be.'
    " The square marks the close-up.</p>"
)


class _Entry(NamedTuple):
    path: Path
    score: Score
    finding: Finding | str | None
    """Text where the locator refused the cloud."""
    start: int
    length: int
    """Where its pictures are kept."""


class Report:
    def __init__(self, scorer: Scorer, locator: Scorer | None, seed: int, draws: int | None) -> None:
        self._scorer, self._locator, self._seed, self._draws = scorer, locator, seed, draws
        # A wrong --locator is named before the work. The starter's is loaded on first use, as meshes don't need it.
        if locator and locator.choice.name != "starter":
            locator.network("localisation")
        self._entries: list[_Entry] = []
        self._pictures = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it lives as long as the report)
        weakref.finalize(self, self._pictures.close)

    def add(self, path: Path, score: Score, heat_map: HeatMap) -> None:
        """Draw a file's pictures. The report keeps them, and not its points."""
        is_mesh = score.limited_by is not None
        finding = None if is_mesh else self._locate(heat_map)
        box = finding.bounds if isinstance(finding, Finding) else None
        figures = "".join(map(_figure, draw_pictures(heat_map, path.suffix, is_mesh, box))).encode()
        start = self._pictures.seek(0, os.SEEK_END)
        self._entries.append(_Entry(path, score, finding, start, self._pictures.write(figures)))

    def write(self, path: Path, errors: dict[str, str]) -> None:
        """`errors` says for each file without a score why it has none."""
        entries = sorted(self._entries, key=lambda entry: entry.score.score)
        files = [*(entry.path for entry in entries), *map(Path, errors)]
        folder = _common_folder(files)
        names = {file: str(Path(*file.parts[len(folder.parts) :])) for file in files}
        title = f"Quality of {files[0].name}" if len(files) == 1 else f"Quality of {len(files):,} files"
        stops = ", ".join(f"#{bytes(colour).hex()}" for colour in heat_colours(np.linspace(0, 1, 9)))

        def parts() -> Iterator[str]:
            yield tag("p", self._introduction(folder))
            if has_table := len(entries) != 1 or bool(errors):
                yield _summary(entries, names, len(errors))
                yield from _table(entries, errors, names)
            for number, entry in enumerate(entries, 1):
                self._pictures.seek(entry.start)
                yield f'<section id="file-{number}">{tag("h2", names[entry.path]) if has_table else ""}'
                back = f"<p>{link('Back to the table', f'row-{number}')}</p>" if has_table else ""
                yield f'<div class="details">{"".join(_details(entry))}{back}</div>'
                yield f'<div class="pictures">{self._pictures.read(entry.length).decode()}{_LEGEND}</div></section>'

        write_page(path, title, parts(), f"{_STYLE}.legend i {{ background: linear-gradient(to right, {stops}) }}")

    def _introduction(self, folder: Path) -> str:
        text = f"Scores run from 1 (bad) to 5 (excellent). Model: {self._scorer.choice.name}."
        has_clouds = any(entry.score.limited_by is None for entry in self._entries)
        if has_clouds and (data := self._scorer.network("rating")[1]):
            text += f" For clouds it learned from {data.labels}."
        return f"In {folder}. {text}" if folder.parts else text

    def _locate(self, heat_map: HeatMap) -> Finding | str | None:
        try:
            return self._locator.locate(heat_map.cloud, self._seed, self._draws) if self._locator else None
        except PitqmmError as error:  # the score still holds
            return str(error)


def _common_folder(files: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath([file.parent for file in files]))
    except ValueError:  # some are absolute and some not, or they are on several drives
        return Path()


def _figure(pair: Pair) -> str:
    lit = _embedded(pair.lit, pair.caption, quality=75)
    heat = _embedded(pair.heat.resize((320, 320), Image.Resampling.BILINEAR), "Its heat map", quality=60)
    return f"<figure>{tag('figcaption', pair.caption)}{lit}{heat}</figure>"


def _embedded(picture: Image.Image, description: str, quality: int) -> str:
    picture.save(stream := io.BytesIO(), "WEBP", quality=quality, method=2)  # about 60% of a JPEG's size
    return image(stream.getvalue(), "webp", description)


def _summary(entries: Sequence[_Entry], names: dict[Path, str], failed: int) -> str:
    figures = []
    if entries:
        figures.append((f"{fmean(entry.score.score for entry in entries):.2f}", f"mean of {len(entries):,} scored"))
        figures.append((f"{entries[0].score.score:.2f}", f"worst: {link(names[entries[0].path], 'file-1')}"))
    if marked := sum(bool(entry.score.out_of_range) for entry in entries):
        figures.append((f"{marked:,}", "out of range"))
    if failed:
        figures.append((f"{failed:,}", "not scored"))
    return f'<div class="summary">{"".join(f"<p><strong>{x}</strong> {label}</p>" for x, label in figures)}</div>'


def _table(entries: Sequence[_Entry], errors: dict[str, str], names: dict[Path, str]) -> Iterator[str]:
    """Files that failed come first. A column that would be empty is left out."""
    rows = {
        f"error-{number}": {"File": Cell(names[Path(file)]), "Score": Cell("none", 0), "Note": Cell(error)}
        for number, (file, error) in enumerate(errors.items(), 1)
    }
    for number, (path, score, finding, *_) in enumerate(entries, 1):
        rows[f"row-{number}"] = {
            "File": Cell(names[path], target=f"file-{number}"),
            "Score": Cell(f"{score.score:.2f}", score.score),
            "Level": Cell(score.level, score.score),
            "Causes": Cell(", ".join(cause.name for cause in score.causes)),
            "Limited by": Cell(score.limited_by or ""),
            "Local finding": Cell(_brief_finding(finding)),
            "Note": Cell(f"out of range: {' and '.join(score.out_of_range)}" if score.out_of_range else ""),
        }
    empty = Cell("")
    header = [name for name in _HEADER if any(row.get(name, empty).text for row in rows.values())]
    skip = f" {link('Skip to the pictures', 'file-1')}, which go from the worst file to the best." if entries else ""
    yield f"<p><small>A heading sorts the table.{skip}</small></p>"
    cells: dict[str, Sequence[Cell]] = {key: [row.get(name, empty) for name in header] for key, row in rows.items()}
    yield from sortable_grid(header, cells, ascending="Score")


def _brief_finding(finding: Finding | str | None) -> str:
    if not isinstance(finding, Finding) or not finding.octant:
        return ""
    found = describe_finding(finding.distortion, finding.octant, finding.confidence)
    return f"{found}; unreliable" if finding.out_of_range else found


def _details(entry: _Entry) -> Iterator[str]:
    score = entry.score
    yield tag("h3", f"{score.score:.2f} of 5: {score.level}")
    if score.out_of_range:
        yield _warning(describe_range(score.out_of_range))
    if score.limited_by:
        yield tag("p", f"Limited by its {score.limited_by}.")
    yield tag("h4", "Causes")
    causes = (
        f"<li>{tag('strong', _capitalised(cause.name))} (&minus;{cause.cost:.1f}){tag('small', cause.amount)}</li>"
        for cause in score.causes
    )
    yield f"<ol>{''.join(causes)}</ol>" if score.causes else tag("p", "None found.")
    if entry.finding:
        yield tag("h4", "Local finding")
        yield from _finding(entry.finding)
    if score.probabilities:
        bars = (
            f'<tr>{tag("td", level)}<td><meter value="{share:.3f}"></meter></td><td>{share:.0%}</td></tr>'
            for level, share in reversed(score.probabilities.items())
        )
        yield f"{tag('h4', 'Probabilities')}<table>{''.join(bars)}</table>"
    notes = [f"Spread: {score.spread:.2f}."] if score.spread else []
    if score.dropped:
        notes.append(f"Points left out, as repeated, distant or not finite: {score.dropped:,}.")
    yield f"<p>{tag('small', ' '.join(notes))}</p>"


def _finding(finding: Finding | str) -> Iterator[str]:
    if isinstance(finding, str):
        yield _warning(f"the locator gave no result: {finding}")
        return
    found = _capitalised(describe_finding(finding.distortion, finding.octant, finding.confidence))
    yield tag("p", f"{found}{', in the pink box' if finding.octant else ''}.")
    if finding.out_of_range:
        yield _warning(f"for the locator it is {describe_range(finding.out_of_range)}")


def _warning(text: str) -> str:
    return tag("p", f"{_capitalised(text)}.", "warning")


def _capitalised(text: str) -> str:
    """`str.capitalize` would lower the rest, as in JPEG."""
    return text[:1].upper() + text[1:]
