import shutil

import numpy as np
import pytest

from pitqmm import Cloud, PitqmmError, read_cloud
from pitqmm.__main__ import main
from pitqmm.cloud.recipe import Recipe
from pitqmm.common.locks import acquire_lock
from pitqmm.data.datasets import load_dataset
from pitqmm.data.shards.reader import Shards
from pitqmm.data.synth.bank import BANK
from pitqmm.data.synth.conditions import wpc_conditions
from pitqmm.data.synth.make import synthesise, unmade_dataset
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.data.synth.versions import Synthesis, pristine
from pitqmm.io.write import write_ply
from pitqmm.ratings.sheet import read_scores
from tests.tiny import blob

WPC_CONDITIONS = wpc_conditions(shared_scale=False)
WPC = Synthesis(distortions=("wpc",), points=5000)


def test_labels_are_the_means_of_the_real_sheet(reference):
    ratings = read_scores(reference / "data/labels/wpc/WPC_MOS.xlsx", sheet="MOS (2)")
    for condition in WPC_CONDITIONS:
        scores = [rating.score for rating in ratings if f"_{condition.name}.ply" in rating.file]
        assert len(scores) == 20
        assert condition.mos == pytest.approx(np.mean(scores), abs=1e-3)


def test_pseudo_labels_are_near_the_scores_that_people_gave_the_same_conditions(reference):
    from pitqmm.data.synth.labels import pseudo_label

    source = reference / "data/textured/ycb/mustard_bottle.glb"
    synthesis = Synthesis(studies=("wpc", "sjtu"), distortions=("sparse", "noise"), sample=20, most_points=100_000)
    items = unmade_dataset([source], "one", synthesis).items
    original = pristine(items[0].make.variant, source.stat().st_mtime_ns)
    errors = [pseudo_label(original.errors(i.make(i)[1], i.make.condition)) - i.make.condition.mos for i in items]
    assert np.sqrt(np.mean(np.square(errors))) < 15


def test_meshes_become_a_dataset_with_captions_and_falling_labels(tmp_path):
    [source] = write_shapes(tmp_path, 1)
    synthesise([source], tmp_path / "set", Synthesis(points=5000), workers=1)
    dataset = load_dataset(str(tmp_path / "set"))
    labels = {item.distortion: item.mos for item in dataset.items}
    assert (
        labels.items()
        >= {"pristine": 90, **{each.name: each.mos for each in wpc_conditions(shared_scale=True)[3:]}}.items()
    )
    assert labels["level_7"] > 50  # 5,000 points are too sparse for it to merge many, so WPC's 6.6 would be wrong
    for kind in BANK:
        graded = [labels[f"{kind}_{level}"] for level in range(1, 5)]
        assert 90 >= graded[0] >= graded[3] and (graded[3] < 90 or kind == "downsampling")
    assert "computed" in dataset.description.labels
    caption = next(iter(dataset.captions.items))
    assert (caption.content, len(read_cloud(caption.path))) == ("shape01", 8192)
    assert "object, mostly" in caption.caption


def test_a_localisation_set_has_its_labels_in_files_and_in_shards_but_not_in_the_order(tmp_path):
    write_ply(source := tmp_path / "a.ply", blob(4000))
    options = ["synth", str(source), "--task", "localisation", "--distortions", "pristine,paper", "--variants", "3"]
    assert main([*options, "--sample", "6", "--out", str(tmp_path / "set"), "--workers", "1"]) == 0
    assert (
        main(
            [
                *options,
                "--sample",
                "6",
                "--out",
                str(tmp_path / "s"),
                "--workers",
                "1",
                "--recipe",
                "octants",
                "--draws",
                "1",
            ]
        )
        == 0
    )
    items = load_dataset(str(tmp_path / "set")).items
    entries = Shards(tmp_path / "s", "localisation", Recipe.parse("octants", "")).entries
    assert [(i.name, i.distortion, i.octant) for i in items] == [(e.name, e.distortion, e.octant) for e in entries]
    assert len(items) == 21 and sum(item.octant is None for item in items) == 3
    for item in items:
        cloud = read_cloud(item.path)
        assert (cloud.rgb is None) == ("_v2_" in item.name)
        assert cloud.rgb is not None or item.distortion in ("none", "geometry_noise", "quantisation")
        assert len(np.unique(np.sign(cloud.xyz[-100:] - cloud.xyz.mean(axis=0)), axis=0)) > 3


def test_a_local_distortion_that_changes_nothing_is_labelled_as_none(tmp_path):
    write_ply(source := tmp_path / "plain.ply", Cloud(blob().xyz, np.full((3000, 3), 90)))
    items = unmade_dataset([source], "set", Synthesis(task="localisation", distortions=("contrast",), sample=3)).items
    assert [(made.distortion, made.octant) for made, _ in (item.make(item) for item in items)] == [("none", None)] * 3


def test_only_a_changed_source_is_made_again(tmp_path):
    sources, out = [tmp_path / "a.ply", tmp_path / "b.ply"], tmp_path / "set"
    for source in sources:
        write_ply(source, blob(200))
    synthesise(sources, out, WPC, workers=1)
    before = {path: path.stat().st_ino for path in out.glob("clouds/a_*")}
    write_ply(sources[1], blob(100))
    synthesise(sources, out, WPC, workers=1)
    assert before == {path: path.stat().st_ino for path in out.glob("clouds/a_*")}
    assert len(read_cloud(out / "clouds/b_gsigma_0_tsigma_8.ply")) == 100
    for others, cause in [(sources[1:], "also holds a;"), ([*sources, tmp_path / "typo.ply"], "no such file")]:
        with pytest.raises(PitqmmError, match=cause):
            synthesise(others, out, WPC, workers=1)
    assert len(load_dataset(str(out)).items) == 24
    assert before == {path: path.stat().st_ino for path in out.glob("clouds/a_*")}
    with pytest.raises(PitqmmError, match="was made with seed: 0, not 1"):
        synthesise(sources, out, WPC.model_copy(update={"seed": 1}))


def test_a_second_job_leaves_the_first_ones_folder_alone(tmp_path):
    write_ply(source := tmp_path / "a.ply", blob(200))
    synthesise([source], out := tmp_path / "set", WPC, workers=1)
    (half_written := out / "clouds/.a.ply.0.partial").touch()
    with acquire_lock(out / ".lock", ""), pytest.raises(PitqmmError, match="another job is making this set"):
        synthesise([source], out, WPC, workers=1)
    assert half_written.exists()


def test_unusable_sources_and_folders_are_named(tmp_path):
    write_ply(grey := tmp_path / "grey.ply", Cloud(blob().xyz))
    (tmp_path / "empty.ply").touch()
    with pytest.raises(PitqmmError, match=r"(?s)grey.ply: has no colour.*empty.ply"):
        synthesise([grey, tmp_path / "empty.ply"], tmp_path / "set", WPC, workers=1)
    with pytest.raises(PitqmmError, match="not empty"):
        synthesise([grey], tmp_path, WPC)
    with pytest.raises(PitqmmError, match="must be unique"):
        synthesise([grey, shutil.copy(grey, tmp_path / "set/grey.ply")], tmp_path / "x", WPC)
    with pytest.raises(PitqmmError, match="unknown distortion 'blur'"):
        Synthesis.parse({"distortions": ["blur"]}, "synth")


def test_a_partial_variant_is_a_pristine_piece_of_its_source(tmp_path):
    [source] = write_shapes(tmp_path, 1)
    whole, pieces = (
        [item.make(item) for item in unmade_dataset([source], "set", synthesis).items]
        for synthesis in (
            Synthesis(distortions=("pristine",), variants=6, points=5000, partial=p) for p in (False, True)
        )
    )
    assert [item.mos for item, _ in pieces] == [90] * 6 and np.array_equal(whole[0][1].xyz, pieces[0][1].xyz)
    assert all(50 < len(cloud) < 3000 for _, cloud in pieces[1:])


def test_a_speckled_cloud_has_the_same_points_and_a_lower_label(tmp_path):
    synthesis = Synthesis(distortions=("pristine", "colour_banding"), points=5000, speckled=True)
    made = [item.make(item) for item in unmade_dataset(write_shapes(tmp_path, 1), "set", synthesis).items]
    for (plain, before), (item, after) in zip(made[:5], made[5:], strict=True):
        assert np.array_equal(before.xyz, after.xyz) and item.mos < plain.mos and item.distortion == "mixed"
