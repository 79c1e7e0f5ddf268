import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pitqmm.common.checksum import verify_checksum
from pitqmm.common.errors import PitqmmError
from pitqmm.scoring import report as module
from pitqmm.scoring.report import Report
from pitqmm.scoring.results import Cause, Finding, HeatMap, Score
from tests import tiny

SCORE = Score(3.0, "fair", 0.05, {"bad": 0.25, "good": 0.75}, (), "starter", 0)
FINDING = Finding("geometry_noise", 2, [[0, 0, 0], [1, 1, 1]], 0.9, (), "starter")


def scorer(locate=None):
    return SimpleNamespace(choice=SimpleNamespace(name="starter"), network=lambda task: (None, None), locate=locate)


def write(folder, scores, errors=None, locate=None):
    report, cloud = Report(scorer(), locate and scorer(locate), 0, None), tiny.blob()
    for name, score in scores.items():
        report.add(Path(name), score, HeatMap(cloud, np.full(len(cloud), (5 - score.score) / 4, np.float32)))
    report.write(folder / "page.html", errors or {})
    return (folder / "page.html").read_text("utf-8")


def text(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def table(page):
    rows = re.findall("<tr.*?</tr>", page[page.index("<thead>") : page.index("</tbody>")], re.S)
    return [[text(cell) for cell in re.findall("<t[dh].*?</t[dh]>", row, re.S)] for row in rows]


def test_a_folder_opens_with_the_mean_the_worst_and_a_table(tmp_path):
    causes = (Cause("too sparse", 1.44, "about 800,000 points needed"), Cause("holes", 0.5))
    scores = {
        "scans/b.ply": replace(SCORE, score=4.0, level="good", out_of_range=("much flatter",)),
        "scans/old/b.ply": replace(SCORE, score=1.5, level="bad", causes=causes),
    }
    page = write(tmp_path, scores, {"scans/c.ply": "the file is empty"})
    assert "2.75 mean of 2 scored 1.50 worst: old/b.ply 1 out of range 1 not scored" in text(page)
    assert table(page) == [
        ["File", "Score", "Level", "Causes", "Note"],
        ["c.ply", "none", "", "", "the file is empty"],
        ["old/b.ply", "1.50", "bad", "too sparse, holes", ""],
        ["b.ply", "4.00", "good", "", "out of range: much flatter"],
    ]
    assert "Too sparse (-1.4) about 800,000 points needed Holes (-0.5)" in text(page.replace("&minus;", "-"))
    assert page.index("</tbody>") < page.index("<img") and verify_checksum(tmp_path / "page.html")
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall(' id="(.*?)"', page))
    assert all(source.startswith(("data:", "#")) for source in re.findall('(?:src|href)="(.*?)"', page))


def test_each_file_keeps_its_own_pictures_when_they_wait_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_IN_MEMORY", 1)
    scores = {"good.ply": replace(SCORE, score=5.0), "bad.ply": replace(SCORE, score=1.0)}
    together = re.findall("<img.*?>", write(tmp_path, scores))
    assert len(together) == 12
    assert together[:6] == re.findall("<img.*?>", write(tmp_path, {"bad.ply": scores["bad.ply"]})) != together[6:]


def test_a_finding_comes_with_its_own_warning(tmp_path):
    finding = replace(FINDING, out_of_range=("much sparser",))
    page = write(tmp_path, {"a.ply": SCORE}, {"b.ply": "empty"}, lambda *_: finding)
    assert "geometry noise in octant 2 (90%); unreliable" in table(page)[2]
    assert "in the pink box. For the locator it is out of range: much sparser" in text(page)


def test_a_cloud_that_the_locator_refuses_keeps_its_score(tmp_path):
    def refuse(*_):
        raise PitqmmError("too few points")

    page = text(write(tmp_path, {"a.ply": SCORE}, locate=refuse))
    assert "3.00 of 5" in page and "The locator gave no result: too few points" in page


def test_a_mesh_says_what_limits_it_and_is_not_located(tmp_path):
    mesh = replace(SCORE, limited_by="texture", probabilities={})
    page = write(tmp_path, {"a.glb": mesh}, locate=lambda *_: pytest.fail("located"))
    assert "Limited by its texture" in page and "Probabilities" not in page and "<thead>" not in page


@pytest.mark.parametrize("name", ['<b>&amp;"=é.ply', "caf\udce9.ply"])
def test_names_stay_text(tmp_path, name):
    shown = name.encode(errors="backslashreplace").decode()
    for errors in ({}, {f"2{name}": f"{name} is empty"}):
        page = write(tmp_path, {name: SCORE}, errors)
        assert "<b>" not in page and shown in text(page)


def test_only_failures(tmp_path):
    page = write(tmp_path, {}, {"/a/x.ply": "empty", "b/x.ply": "cut short"})
    assert table(page)[1:] == [["/a/x.ply", "none", "empty"], ["b/x.ply", "none", "cut short"]]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the path")
def test_a_browser_sorts_the_table(tmp_path):
    scores = {"s10.ply": 1.0, "s9.ply": 2.0, "s100.ply": 3.0}
    page = write(tmp_path, {name: replace(SCORE, score=score) for name, score in scores.items()})
    clicks = """<script>document.title = [0, 0, 1, 1].map(column => {
        document.querySelectorAll("th button")[column].click();
        return [...document.querySelector("tbody").rows].map(row => row.cells[0].textContent.slice(1, -4)).join(" ");
    })</script>"""
    (tmp_path / "clicked.html").write_text(page + clicks, "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", tmp_path / "clicked.html"]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    assert "<title>9 10 100,100 10 9,10 9 100,100 9 10</title>" in shown
