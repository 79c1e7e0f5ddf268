import subprocess
import sys
from functools import partial

import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Description, Item
from pitqmm.data.datasets import CAPTIONS_FOLDER, DESCRIPTION_FILE, SCORES_FILE, load_dataset
from pitqmm.ratings.contents import partition
from pitqmm.ratings.scale import Scale

SCALE = Scale(low=0, high=10, higher_is_better=False)
CLOUDS = ["cup/cup_1.ply", "cup/cup_2.ply", "jar/jar_1.ply"]


@pytest.fixture
def load(tmp_path, place):
    place(tmp_path, CLOUDS)

    def load(text, scale=SCALE, **options):
        (tmp_path / "study.csv").write_text(text, encoding="utf-8")
        return load_dataset(str(tmp_path / "study.csv"), scale=scale, **options)

    return load


def test_a_table_with_every_column(load, tmp_path):
    text = "file,score,content,distortion,std,votes\ncup/cup_1.ply,3,cup,noise,1,2 4\njar/jar_1.ply,8,jar,,,\n"
    dataset = load(text, context="Rated at home.")
    assert list(dataset.items) == [
        Item("cup/cup_1.ply", tmp_path / "cup/cup_1.ply", "cup", 3, "noise", 1, (2, 4)),
        Item("jar/jar_1.ply", tmp_path / "jar/jar_1.ply", "jar", 8),
    ]
    folds = {"standard": partition(["cup", "jar"])}
    assert dataset.description == Description(name="study", scale=SCALE, context="Rated at home.", folds=folds)
    with pytest.raises(PitqmmError, match="no 'authors' folds; it has: standard"):
        dataset.description.folds_of("authors")


@pytest.mark.parametrize(
    "name", ["cup\\cup_1.ply", "./cup/cup_1.ply", "CUP/Cup_1.PLY", "cup/cup_1", "{}/cup/cup_1.ply"]
)
def test_a_path_as_people_type_it(load, tmp_path, name):
    (item,) = load(f"file,score\n{name.format(tmp_path)},3\n").items
    assert item.path.samefile(tmp_path / "cup/cup_1.ply")
    assert item.name.lower().startswith("cup/cup_1")


def test_files_are_relative_to_the_root(load, tmp_path):
    (item,) = load("file,score\njar_1.ply,3\n", root=tmp_path / "jar").items
    assert (item.name, item.path) == ("jar_1.ply", tmp_path / "jar/jar_1.ply")


def test_without_contents_there_are_no_folds(load):
    dataset = load("file,score\n" + "".join(f"{name},3\n" for name in CLOUDS))
    assert len(dataset.items) == 3
    assert len({item.content for item in dataset.items}) == 1
    with pytest.raises(PitqmmError, match=r"add a content column.*--content-from"):
        dataset.description.folds_of()


@pytest.mark.parametrize(
    ("rule", "contents"),
    [("folder", ["cup", "cup", "jar"]), ("prefix", ["cup", "cup", "jar"]), ("file", CLOUDS), (r"_(\d)", list("121"))],
)
def test_the_user_can_say_where_the_content_is(load, rule, contents):
    dataset = load("file,score\n" + "".join(f"{name},3\n" for name in CLOUDS), content_from=rule)
    assert [item.content for item in dataset.items] == contents
    assert dataset.description.folds_of() == partition(contents)


def test_spellings_of_a_content_stay_together(load):
    dataset = load("file,score,content\ncup/cup_1.ply,1,Tea cup\ncup/cup_2.ply,2,tea_cup.\njar/jar_1.ply,3,jar\n")
    first, second, third = (item.content for item in dataset.items)
    assert first == second != third


def test_missing_clouds_are_listed_and_do_not_move_the_folds(load):
    text = "file,score,content\ncup/cup_1.ply,1,cup\nbox/cup_2.ply,2,box\njar/jar_1.ply,3,jar\n"
    with pytest.raises(PitqmmError, match=r"(?s)box/cup_2.ply.*--partial"):
        load(text)
    dataset = load(text, partial=True)
    assert (len(dataset.items), dataset.description.missing) == (2, 1)
    assert dataset.description.folds_of() == partition(["cup", "box", "jar"])


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ("cup/cup_1.ply,3,cup", {"scale": None}, "--scale"),
        ("cup/cup_1.ply,30,cup", {}, "outside the scale"),
        ("cup/cup_1.ply,3,cup\ncup/cup_2.ply,3,", {}, "row 3: .* has no content"),
        ("cup/cup_1.ply,3,cup\njar/../cup/cup_1,4,jar", {}, "row 3: .* already rated in .*row 2"),
        ("jar/cup_1.ply,3,cup", {"partial": True}, "none of the rated clouds"),
        ("x" * 300 + ",3,cup", {}, "none of the rated clouds"),
        ("cup/cup_1.ply,3,cup", {"content_from": "name"}, "give folder, prefix, file, or a regular"),
        ("cup/cup_1.ply,3,cup", {"content_from": "("}, "give folder, prefix, file, or a regular"),
        ("cup/cup_1.ply,3,cup", {"content_from": "(jar)"}, "finds no content"),
    ],
)
def test_a_fault_is_named(load, rows, options, cause):
    with pytest.raises(PitqmmError, match=cause):
        load(f"file,score,content\n{rows}\n", **options)


def test_two_files_for_one_name_are_an_error(load, tmp_path, place):
    place(tmp_path, ["cup/cup_1.las"])
    with pytest.raises(PitqmmError, match=r"matches both .*cup_1.las and .*cup_1.ply"):
        load("file,score\ncup/cup_1,3\n")


def test_a_synthetic_folder_brings_its_description_and_captions(tmp_path, place, captioned):
    description = Description(name="made", scale=SCALE, labels="condition MOS", folds={"standard": (("a",), ("b",))})
    description.write(tmp_path / DESCRIPTION_FILE)
    (tmp_path / SCORES_FILE).write_text("file,score,content,distortion\nclouds/a.ply,3,a,noise\n")
    place(tmp_path, ["clouds/a.ply"])
    assert load_dataset(str(tmp_path)).captions is None
    captioned(tmp_path / CAPTIONS_FOLDER, ["a-0", "a-1"], content="a")
    dataset = load_dataset(str(tmp_path))
    assert dataset.description == description
    assert list(dataset.items) == [Item("clouds/a.ply", tmp_path / "clouds/a.ply", "a", 3, "noise")]
    assert [item.content for item in dataset.captions.items] == ["a", "a"]


def test_a_source_that_is_no_dataset_is_explained(tmp_path):
    with pytest.raises(PitqmmError, match="known datasets: wpc, wpc2"):
        load_dataset("waterloo")
    with pytest.raises(PitqmmError, match=r"has no dataset\.json"):
        load_dataset(str(tmp_path))
    with pytest.raises(PitqmmError, match="takes no --scale"):
        load_dataset("wpc", scale=SCALE)


def test_importing_loads_nothing_slow():
    code = "import sys, pitqmm.data.datasets, pitqmm.ratings.summary; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "scipy", "sklearn", "numba"} & set(modules)


def test_ends_of_paths_are_found_but_a_namesake_never_stands_in_for_a_missing_cloud(tmp_path):
    (tmp_path / "originals").mkdir()
    for name in ("a", "b"):
        (tmp_path / f"originals/{name}.ply").touch()
    (table := tmp_path / "scores.csv").write_text("file,score\nA,1\nb.ply,2\n")
    load = partial(load_dataset, str(table), scale=Scale(low=1, high=5))
    assert [item.name for item in load().items] == ["originals/a.ply", "originals/b.ply"]
    (tmp_path / "a.ply").touch()
    with pytest.raises(PitqmmError, match="1 cloud is missing"):
        load()
