"""Self-contained HTML pages. All text is escaped."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.outputs import write_output

_START = '<!doctype html><html lang="en">'
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 90rem; margin: 2rem auto; padding: 0 1rem }
div { overflow-x: auto } table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: right } td { white-space: nowrap }
tr > :first-child { text-align: left } figure { display: inline-block; margin: 0 1rem 1rem 0 }
figure img { width: 20rem } h1, h2, p { overflow-wrap: anywhere }
.sortable { max-height: 65vh; overflow: auto; border: 1px solid #ddd; scroll-padding-top: 2.5rem }
.sortable table { width: 100% } .sortable td { text-align: left; white-space: normal; vertical-align: top }
.sortable th { position: sticky; top: 0; padding: 0; background: #f1f2f3; white-space: nowrap }
.sortable button { all: unset; box-sizing: border-box; width: 100%; padding: .4rem .6rem; text-align: left }
.sortable button { cursor: pointer } .sortable button:focus-visible { outline: 2px solid; outline-offset: -2px }
.sortable button::after { content: " \\2195" / ""; color: #888 } .sortable tr:target { background: #fff6d6 }
.sortable [aria-sort=ascending] button::after { content: " \\2191" / ""; color: inherit }
.sortable [aria-sort=descending] button::after { content: " \\2193" / ""; color: inherit }
@media print { .sortable { max-height: none } }
"""
# Each sort starts from the rows' first order, so that it settles ties. Empty cells come last either way.
_SORTING = """<script>{
const table = document.currentScript.previousElementSibling.querySelector("table");
const headers = [...table.tHead.rows[0].cells], rows = [...table.tBodies[0].rows];
const collator = new Intl.Collator(undefined, { numeric: true });
headers.forEach((header, column) => header.querySelector("button").addEventListener("click", () => {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headers.forEach(other => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const cells = rows.map(row => ({ row, text: row.cells[column].textContent, key: row.cells[column].dataset.key }));
  const compare = (a, b) => a.key && b.key ? a.key - b.key : collator.compare(a.text, b.text);
  cells.sort((a, b) => !a.text - !b.text || sign * compare(a, b));
  table.tBodies[0].replaceChildren(...cells.map(cell => cell.row));
  table.parentElement.scrollTop = 0;
}));
}</script>"""


class Cell(NamedTuple):
    text: str
    key: float | None = None
    """What it is sorted by, if not by its text."""
    target: str | None = None
    """The id that it links to."""


def write_page(path: Path, title: str, parts: Iterable[str], style: str = "") -> None:
    """The parts are written as they come, so the page need not fit in memory."""
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><style>{_STYLE}{style}</style>'
    with (
        write_output(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        for part in chain(
            [_START, f"<!-- {CHECKSUM_PLACEHOLDER} -->", head, tag("title", title), tag("h1", title)],
            parts,
            ["</html>"],
        ):
            file.write(f"{part}\n")


def tag(name: str, text: str, kind: str = "") -> str:
    """`kind` is its CSS class."""
    opening = f'{name} class="{escape(kind)}"' if kind else name
    return f"<{opening}>{escape(text)}</{name}>"


def link(text: str, target: str) -> str:
    """To an id in the page."""
    return f'<a href="#{escape(target)}">{escape(text)}</a>'


def grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(tag("th", cell) for cell in header), *("".join(tag("td", cell) for cell in row) for row in rows)]
    return "<div><table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def sortable_grid(header: Sequence[str], rows: dict[str, Sequence[Cell]], ascending: str) -> Iterator[str]:
    """A table that a click on a heading sorts. `rows` go by their ids, and come sorted by the heading `ascending`."""
    yield '<div class="sortable"><table><thead><tr>'
    for name in header:
        order = ' aria-sort="ascending"' if name == ascending else ""
        yield f'<th scope="col"{order}>{tag("button", name)}</th>'
    yield "</tr></thead><tbody>"
    for name, cells in rows.items():
        yield f'<tr id="{escape(name)}">{"".join(map(_cell, cells))}</tr>'
    yield f"</tbody></table></div>{_SORTING}"


def _cell(cell: Cell) -> str:
    key = "" if cell.key is None else f' data-key="{cell.key:.6g}"'
    return f"<td{key}>{link(cell.text, cell.target) if cell.target else escape(cell.text)}</td>"


def image(data: bytes, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return f'<img alt="{escape(description)}" loading="lazy" src="{source}">'
