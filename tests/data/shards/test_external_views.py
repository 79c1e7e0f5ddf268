"""`pitqmm shard --projections`."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pitqmm
from pitqmm.__main__ import main
from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.render import VIEW_NAMES
from pitqmm.common.errors import PitqmmError
from pitqmm.data.datasets import load_dataset
from pitqmm.data.datasets.projections import find_projections
from pitqmm.data.shards.external_views import read_external_views
from pitqmm.data.shards.reader import Shards
from pitqmm.io.write import write_ply
from tests import tiny

NAMES = [f"{content}_{level}" for content in ("bag", "old vase", "ship") for level in range(3)]
VIEWS_ONLY = Recipe(**tiny.RECIPE, patches=())


def make_views(seed, size=12):
    return np.random.default_rng(seed).integers(256, size=(6, size, size, 3), dtype=np.uint8)


def write_grid(path, views, columns=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack([np.hstack(views[start : start + columns]) for start in range(0, 6, columns)])).save(path)


def write_images(directory, views, stems=range(6)):
    directory.mkdir(parents=True)
    for stem, view in zip(stems, views, strict=False):
        Image.fromarray(view).save(directory / f"{stem}.png")


@pytest.fixture
def run_shard_job(tmp_path, weights):
    """Nine rated clouds without files. The first has six images, and the others a grid."""
    rows = [f"{name}.ply,{1 + index % 3 * 2},{name[:-2]}" for index, name in enumerate(NAMES)]
    (tmp_path / "ratings.csv").write_text("\n".join(["file,score,content", *rows]))
    write_images(tmp_path / "views" / NAMES[0], make_views(0))
    for index, name in enumerate(NAMES[1:], 1):
        write_grid(tmp_path / f"views/{name}.png", make_views(index))
    config = tiny.write_config(tmp_path / "config.json", weights, tmp_path / "shards")

    def run(*options):
        dataset = ["--dataset", str(tmp_path / "ratings.csv"), "--scale", "1", "5"]
        paths = ["--projections", str(tmp_path / "views"), "--out", str(tmp_path / "shards"), "--recipe", str(config)]
        return main(["shard", *dataset, *paths, "--draws", "2", "--workers", "1", *options])

    return run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_shards_without_clouds_hold_the_views_unchanged(run_shard_job, tmp_path):
    assert run_shard_job() == 0
    packing = json.loads((tmp_path / "shards/manifest.json").read_text())["packing"]
    assert (packing["renderer"], packing["recipe"]["patches"]) == ("external", [])
    shards = Shards(tmp_path / "shards", "rating", VIEWS_ONLY)
    for index in range(len(NAMES)):
        np.testing.assert_array_equal(shards.read(index).views(), make_views(index))
    with pytest.raises(PitqmmError, match=r"no patches.*model\.recipe\.patches=\[\]"):
        Shards(tmp_path / "shards", "rating", Recipe(**tiny.RECIPE))


def test_shards_with_clouds_add_the_patches_of_prepare(run_shard_job, tmp_path):
    for index, name in enumerate(NAMES):
        write_ply(tmp_path / f"{name}.ply", tiny.blob(seed=index))
    assert run_shard_job() == 0
    actual = Shards(tmp_path / "shards", "rating", Recipe(**tiny.RECIPE)).read(4).draws(2)[1]
    expected = pitqmm.prepare(tmp_path / f"{NAMES[4]}.ply", Recipe(**tiny.RECIPE), seed=1)
    np.testing.assert_array_equal(actual.views, make_views(4))
    np.testing.assert_equal([patch[:3] for patch in actual.patches], [patch[:3] for patch in expected.patches])


def test_some_absent_clouds_are_an_error(run_shard_job, tmp_path, capsys):
    write_ply(tmp_path / f"{NAMES[0]}.ply", tiny.blob())
    assert run_shard_job() == 1
    assert "8 clouds are missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("ship_1.png", lambda path: path.unlink(), "1 projection is missing:\n  ship_1.ply"),
        ("ship_1.png", lambda path: path.write_text("<html>"), "ship_1.png: not an image"),
        ("ship_1.png", lambda path: path.write_bytes(path.read_bytes()[:900]), "ship_1.png: the file is damaged"),
        ("ship_1.png", lambda path: Image.new("RGB", (40, 30)).save(path), "ship_1.png: is 40x30 pixels"),
        ("ship_1.png", lambda path: Image.new("I;16", (30, 20)).save(path), "ship_1.png: has the pixel format I;16"),
        ("bag_0/3.png", lambda path: path.unlink(), "bag_0: has 5 images"),
        ("bag_0/3.png", lambda path: Image.new("RGB", (12, 8)).save(path), "3.png: is 12x8 pixels; expected a square"),
        ("bag_0/3.png", lambda path: Image.new("RGB", (8, 8)).save(path), "3.png: is 8 pixels wide, but 0.png is 12"),
    ],
)
def test_a_bad_image_is_named_and_existing_shards_are_kept(run_shard_job, tmp_path, capsys, file, corrupt, message):
    assert run_shard_job() == 0
    expected = read_files(tmp_path / "shards")
    corrupt(tmp_path / "views" / file)
    assert run_shard_job() == 1
    assert message in capsys.readouterr().err
    assert read_files(tmp_path / "shards") == expected


def test_a_changed_image_rewrites_its_shard(run_shard_job, tmp_path):
    assert run_shard_job() == 0
    Image.fromarray(make_views(99)[0]).save(tmp_path / "views/bag_0/5.png")
    assert run_shard_job() == 0
    views = Shards(tmp_path / "shards", "rating", VIEWS_ONLY).read(0).views()
    np.testing.assert_array_equal(views[5], make_views(99)[0])


def test_partial_counts_the_absent_projections(run_shard_job, tmp_path):
    shutil.rmtree(tmp_path / "views/bag_0")
    assert run_shard_job("--partial") == 0
    shards = Shards(tmp_path / "shards", "rating", VIEWS_ONLY)
    assert (len(shards.entries), shards.description.missing) == (8, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--recipe", "fast"], "needs a recipe with six whole views"), (["--root", "typo"], "--root typo: no such")],
)
def test_unusable_options_are_rejected(run_shard_job, capsys, options, message):
    assert run_shard_job(*options) == 1
    assert message in capsys.readouterr().err


def test_a_model_trained_on_external_views_marks_a_scored_cloud(run_shard_job, tmp_path, shards, capsys):
    assert run_shard_job() == 0
    overrides = ["model.recipe.patches=[]", "stage2.max_steps=1"]
    assert main(["train", "--config", str(tmp_path / "config.json"), "--ranks", "1", *overrides]) == 0
    [mark] = pitqmm.load(tmp_path / "run", device="cpu").score(tiny.blob()).out_of_range
    assert "external projections" in mark
    for test_set, expects_note in (([], False), (["--shards", str(shards)], True)):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path / "run"), *test_set]) == 0
        assert ("trained on external projections" in capsys.readouterr().out) == expects_note


@given(st.sampled_from([1, 2, 3, 6]), st.integers(1, 9), st.integers(0, 99))
def test_read_external_views_inverts_any_grid(tmp_path_factory, columns, size, seed):
    path = tmp_path_factory.getbasetemp() / "grid.png"
    write_grid(path, make_views(seed, size), columns)
    np.testing.assert_array_equal(read_external_views([path]), make_views(seed, size))


@pytest.mark.parametrize("stems", [[f"view{index}" for index in range(7, 13)], [f"a_{name}" for name in VIEW_NAMES]])
def test_read_external_views_orders_by_number_or_view_name(tmp_path, stems):
    write_images(tmp_path / "a", make_views(0), stems)
    np.testing.assert_array_equal(read_external_views(sorted((tmp_path / "a").iterdir())), make_views(0))


def test_read_external_views_makes_transparent_pixels_black(tmp_path):
    Image.new("RGBA", (3, 2), (255, 255, 255, 0)).save(tmp_path / "a.png")
    assert not read_external_views([tmp_path / "a.png"]).any()


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("ULB Unicorn_3.ply", "ulb_unicorn_3.PNG"),
        ("bag_0.5.ply", "bag/bag_0.5.ply.png"),
        ("clouds/bag.ply", "bag.jpg"),
        ("bag.png", "bag.ply/grid.png"),
    ],
)
def test_find_projections_accepts_common_spellings(tmp_path, name, image):
    write_grid(tmp_path / image, make_views(0))
    assert find_projections([name], tmp_path) == [(tmp_path / image,)]


def test_find_projections_tells_a_content_directory_from_its_original(tmp_path):
    expected = [(tmp_path / "bag/bag.png",), (tmp_path / "bag/bag_1.png",)]
    for (path,) in expected:
        write_grid(path, make_views(0))
    assert find_projections(["bag.ply", "bag_1.ply"], tmp_path) == expected


def test_find_projections_never_takes_another_clouds_views(tmp_path):
    write_grid(tmp_path / "gpcc/bag.png", make_views(0))
    assert find_projections(["gpcc/bag.ply", "vpcc/bag.ply"], tmp_path) == [(tmp_path / "gpcc/bag.png",), ()]
    with pytest.raises(PitqmmError, match=r"matches both 'a/bag\.ply' and 'b/bag\.ply'"):
        find_projections(["a/bag.ply", "b/bag.ply"], tmp_path / "gpcc")
    write_grid(tmp_path / "vpcc/bag.png", make_views(1))
    with pytest.raises(PitqmmError, match="ambiguous"):
        find_projections(["bag.ply"], tmp_path)


def test_a_public_dataset_loads_from_labels_beside_its_projections(tmp_path, reference, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_grid(tmp_path / "views/loot_7.png", make_views(0))
    shutil.copy(reference / "data/labels/sjtu-pcqa/Final_MOS.mat", tmp_path / "views")
    dataset = load_dataset("sjtu", projections=tmp_path / "views", partial=True)
    assert [(item.name, item.has_cloud) for item in dataset.items] == [("loot_7.ply", False)]
    assert dataset.description.missing == 377
