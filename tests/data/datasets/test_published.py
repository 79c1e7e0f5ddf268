"""The public datasets, from their real score sheets, against the lists that other projects train on."""

import csv
import io
import json
import logging
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Description
from pitqmm.data.datasets import NAMES, load_dataset
from pitqmm.data.datasets.catalogue import CATALOGUE
from pitqmm.data.datasets.labels import called
from pitqmm.data.datasets.published import Published, load_published
from pitqmm.ratings.contents import partition
from pitqmm.ratings.scale import Scale
from pitqmm.ratings.sheet import read_scores

SHEETS = {
    "wpc": "wpc/WPC_MOS.xlsx",
    "wpc2": "wpc2.0/WPC2.0_MOS.xlsx",
    "sjtu": "sjtu-pcqa/Final_MOS.mat",
    "lspcqa-small": "ls-pcqa/subjectiveMOS.csv",
}
PEERS = {
    "wpc": "mm-pcqa/wpc",
    "wpc2": "mm-pcqa/wpc2.0",
    "sjtu": "mm-pcqa/sjtu",
    "lspcqa-small": "clip-pcqa/ls_pcqa",
    "basics": "clip-pcqa/basics",
}


@pytest.fixture
def labels(reference):
    return reference / "data/labels"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def scores_of(rows):
    return {Path(row["name"]).name.replace("_rounded", ""): float(row["mos"]) for row in rows}


def peer_folds(labels, name):
    return [rows_of(path) for path in sorted((labels / f"folds/{PEERS[name]}_data_info").glob("test_*.csv"))]


def authors_folds(labels, name):
    rows = rows_of(labels / f"folds/pit-qmm/{name}.csv")
    return [[row for row in rows if row["test_fold"] == number] for number in "12345"]


def assert_folds(dataset, scheme, expected):
    for contents, rows in zip(dataset.description.folds_of(scheme), expected, strict=True):
        scores = {item.name: item.mos for item in dataset.items if item.content in contents}
        assert scores == pytest.approx(scores_of(rows), abs=1e-6)


def wpc_nested(name):
    content = re.match(r"(.+?)_(level|gsigma|tsl|gQP|pqs)", name)[1]
    return f"the_WPC_database/distorted_PCs/{content}/{name.replace('_rounded', '')}"


@pytest.mark.parametrize(
    ("name", "count", "distortions", "layout", "authors"),
    [
        ("wpc", 740, 5, "the_WPC_database/distorted_PCs/{}".format, None),
        ("wpc", 740, 5, wpc_nested, "wpc"),
        ("wpc2", 400, 1, str, None),
        ("sjtu", 378, 7, lambda name: f"distortion/{name.rpartition('_')[0]}/{name}", None),
        ("sjtu", 378, 7, lambda name: name.replace(" ", "_"), None),
        ("lspcqa-small", 930, 31, "samples_with_MOS/{}".format, "lspcqa_930"),
    ],
)
def test_counts_scores_and_folds(labels, tmp_path, place, name, count, distortions, layout, authors):
    folds = peer_folds(labels, name)
    place(tmp_path, [layout(row["name"]) for fold in folds for row in fold])
    place(tmp_path, ["original_PCs/bag.ply"])
    shutil.copy(labels / SHEETS[name], tmp_path)
    dataset = load_dataset(name, tmp_path)
    assert (len(dataset.items), dataset.description.missing) == (count, 0)
    assert len({item.path for item in dataset.items}) == count
    assert len({item.distortion for item in dataset.items}) == distortions
    assert_folds(dataset, "standard", folds)
    if authors:
        assert_folds(dataset, "authors", authors_folds(labels, authors))


def test_basics_with_two_of_its_tables_is_partial(labels, tmp_path, place):
    folds = peer_folds(labels, "basics")
    place(tmp_path, [f"ppc/{row['name']}" for fold in folds for row in fold])
    shutil.copytree(labels / "basics", tmp_path / "tables", copy_function=shutil.copyfile)
    with pytest.raises(PitqmmError, match=r"only 1,194 of the 1,494 clouds.*--partial"):
        load_dataset("basics", tmp_path)
    dataset = load_dataset("basics", tmp_path, partial=True)
    assert (len(dataset.items), dataset.description.missing) == (1194, 300)
    assert all(item.spread is not None for item in dataset.items)
    whole = load_dataset("basics", tmp_path, scores=[labels / "folds/clip-pcqa/basics_data_info/total.csv"])
    assert_folds(whole, "standard", folds)


def test_one_real_cloud_of_wpc(reference, labels, tmp_path):
    shutil.copy(labels / SHEETS["wpc"], tmp_path)
    shutil.copy(reference / "data/rated-clouds/wpc/bag_level_7.ply", tmp_path)
    with pytest.raises(PitqmmError, match=r"(?s)739 clouds are missing.*bag_gQP_1_tQP_1.ply.*--partial") as error:
        load_dataset("wpc", tmp_path)
    listed = Path(re.search(r"the whole list is in (.+)", str(error.value))[1]).read_text().splitlines()
    assert len(set(listed)) == 739
    dataset = load_dataset("wpc", tmp_path, partial=True)
    (item,) = dataset.items
    assert (item.name, item.content, item.distortion) == ("bag_level_7.ply", "bag", "downsampling")
    assert (item.mos, dataset.description.missing) == (pytest.approx(9.595, abs=1e-3), 739)


def test_lspcqa_from_the_authors_lists(labels, tmp_path, place, caplog):
    folds = authors_folds(labels, "lspcqa_full_pseudo_mos")
    for number, fold in enumerate(folds, 1):
        records = [{"object_id": f"all/{row['name'][:-4]}", "gt_score": float(row["mos"])} for row in fold]
        (tmp_path / f"test_split_{number}.json").write_text(json.dumps(records))
    place(tmp_path, {f"all/{row['name']}" for fold in folds for row in fold})
    with caplog.at_level(logging.INFO, "pitqmm"):
        dataset = load_dataset("lspcqa", tmp_path)
    assert "13,368 of the 24,024 clouds of lspcqa, in 74 contents" in caplog.text
    assert dataset.description.labels == "pseudo-MOS"
    assert max(item.mos for item in dataset.items) == pytest.approx(7.59, abs=0.01)
    assert dataset.description.folds_of() == partition(item.content for item in dataset.items)
    assert_folds(dataset, "authors", folds)


def test_both_parts_of_lspcqa_in_one_folder(labels, tmp_path, place):
    shutil.copytree(labels / "ls-pcqa", tmp_path / "labels", copy_function=shutil.copyfile)
    names = [f"4armsMonstre_ColorNoise_{level}.ply" for level in range(1, 6)]
    place(tmp_path, [f"Distortion/ColorNoise/{name}" for name in names])
    place(tmp_path, [f"{folder}/4armsMonstre_Octree_1.ply" for folder in ("Distortion/octree", "samples_with_MOS")])
    whole = load_dataset("lspcqa", tmp_path)
    assert [item.name for item in whole.items] == names
    assert whole.items[1].mos == pytest.approx(4.68679)
    (rated,) = load_dataset("lspcqa-small", tmp_path, partial=True).items
    assert rated.path.parent.name == "samples_with_MOS"


@pytest.mark.parametrize("name", NAMES)
def test_an_absent_dataset_says_where_to_get_it_and_where_to_put_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in ("no folder", "an empty folder"):
        with pytest.raises(PitqmmError, match=rf"(?i)download.*datasets/{name}\b.*--root"):
            load_dataset(name)
        (tmp_path / "datasets" / name).mkdir(parents=True, exist_ok=True)


@pytest.mark.parametrize("name", PEERS)
def test_standard_folds_are_partitions_that_hold_the_authors_contents(name):
    folds = CATALOGUE[name].description.folds
    tested = Counter(content for fold in folds["standard"] for content in fold)
    assert set(tested.values()) == {1}
    assert all(content in tested for fold in folds.get("authors", ()) for content in fold)


@pytest.fixture
def small_wpc(tmp_path, place):
    (tmp_path / "WPC_MOS.csv").write_text("Ply_name,MOS\nbag_pqs_1_qs_16.ply',50\n")
    place(tmp_path, ["a/bag_pqs_1_qs_16.ply"])
    return tmp_path


@pytest.mark.parametrize("double", ["b/bag_pqs_1_qs_16.ply", "a/bag_pqs_1_qs_16_rounded.ply"])
def test_two_files_for_one_name_are_an_error(small_wpc, place, double):
    place(small_wpc, [double])
    with pytest.raises(PitqmmError, match="matches both"):
        load_dataset("wpc", small_wpc, partial=True)


def test_links_are_followed_once_and_hidden_files_are_not_clouds(small_wpc, place):
    (small_wpc / "a").rename(small_wpc / ".store")
    (small_wpc / "clouds").symlink_to(".store")
    (small_wpc / "loop").symlink_to(".")
    (small_wpc / "bag_pqs_1_qs_16.ply").symlink_to(".store/bag_pqs_1_qs_16.ply")
    place(small_wpc, [".trash/bag_pqs_1_qs_16.ply"])
    assert len(load_dataset("wpc", small_wpc, partial=True).items) == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("bag_pqs_1_qs_16.ply,60", "has the score 50.0 in .* but 60.0"),
        ("loot_3.ply,6", "not named like"),
        ("sofa_level_7.ply,6", "is not in wpc"),
        ("bag_level_7.ply,600", "outside the scale"),
    ],
)
def test_wrong_labels_are_refused(small_wpc, row, cause):
    with (small_wpc / "WPC_MOS.csv").open("a") as file:
        file.write(row)
    with pytest.raises(PitqmmError, match=cause):
        load_dataset("wpc", small_wpc, partial=True)


def test_a_broken_matrix_is_refused(tmp_path):
    savemat(buffer := io.BytesIO(), {"Final_MOS": np.ones((9, 42))}, do_compression=True)
    transposed = buffer.getvalue()
    for content in (b"", b"<html>Sign in</html>" * 20, transposed[:-20], transposed[:-4] + bytes(4), transposed):
        (tmp_path / "Final_MOS.mat").write_bytes(content)
        with pytest.raises(PitqmmError, match=r"Final_MOS\.mat: .*download it again"):
            load_dataset("sjtu", tmp_path)


def test_a_new_entry_without_published_folds_gets_hashed_ones(tmp_path):
    toy = Published(Description(name="toy", scale=Scale(low=1, high=5)), "it", 3, called("mos"), read_scores)
    for name in "abc":
        (tmp_path / f"{name}.ply").touch()
    (tmp_path / "mos.csv").write_text("file,score,content\na.ply,1,a\nb.ply,2,b\nc.ply,3,c\n")
    assert sorted(load_published(toy, tmp_path, (), False).description.folds["standard"]) == [("a",), ("b",), ("c",)]
    (tmp_path / "mos.csv").write_text("file,score\na.ply,1\nb.ply,2\nc.ply,3\n")
    with pytest.raises(PitqmmError, match="no content"):
        load_published(toy, tmp_path, (), False)
