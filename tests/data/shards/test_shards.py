import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import webdataset

from pitqmm import PitqmmError, prepare, read_cloud
from pitqmm.__main__ import main
from pitqmm.cloud.recipe import Recipe
from pitqmm.data.datasets import load_dataset
from pitqmm.data.shards import writer
from pitqmm.data.shards.reader import Shards
from pitqmm.io.write import write_ply
from pitqmm.ratings.scale import Scale
from tests import tiny

TINY = Recipe(**tiny.RECIPE)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*.tar")}


def write_table(folder, count):
    for number in range(count):
        write_ply(folder / f"c{number}.ply", tiny.blob(200, number))
    rows = (f"c{number}.ply,{1 + number % 5},object{number % 3}\n" for number in range(count))
    (folder / "mine.csv").write_text("file,score,content\n" + "".join(rows))
    return folder / "mine.csv"


@pytest.fixture
def pack(tmp_path, monkeypatch):
    """Shards ten clouds, three to a shard."""
    monkeypatch.setitem(writer.SAMPLES_PER_SHARD, "rating", 3)
    table = write_table(tmp_path, 10)

    def pack(name="out", recipe=TINY, **options):
        dataset = load_dataset(str(table), scale=Scale(low=1, high=5))
        return writer.write_shards(dataset, tmp_path / name, recipe, draws=2, workers=1, **options)

    return pack


def test_stock_webdataset_reads_them(shards, synthetic):
    tars = sorted(map(str, shards.glob("*.tar")))
    records = list(webdataset.WebDataset(tars, shardshuffle=False).decode("rgb8"))
    items = list(load_dataset(str(synthetic)).items)
    assert [(r["json"]["name"], r["json"]["mos"]) for r in records] == [(item.name, item.mos) for item in items]
    sample = prepare(read_cloud(items[-1].path), TINY, seed=2)
    np.testing.assert_array_equal(records[-1]["view5.png"], sample.views[5])
    np.testing.assert_array_equal(records[-1]["patch1.xyz.npy"][2], sample.patches[1].xyz)


def test_a_stored_draw_is_the_sample_of_its_seed(shards, synthetic):
    stored = Shards(shards, "rating", TINY)
    for number, item in list(enumerate(load_dataset(str(synthetic)).items))[::8]:
        expected = [prepare(read_cloud(item.path), TINY, seed) for seed in range(3)]
        np.testing.assert_equal(stored.read(number).draws(3), expected)


def test_parts_give_the_same_shards(pack, tmp_path):
    assert pack("whole")
    assert [pack("parts", part=(k, 3)) for k in (3, 1)] == [False, False]
    with pytest.raises(PitqmmError, match="has not finished"):
        Shards(tmp_path / "parts", "rating", TINY)
    assert pack("parts", part=(2, 3))
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_only_shards_with_a_changed_file_or_label_are_made_again(pack, tmp_path):
    pack()
    before = identities(tmp_path / "out")
    write_ply(tmp_path / "c4.ply", tiny.blob(200, 99))
    table = tmp_path / "mine.csv"
    table.write_text(table.read_text().replace("c0.ply,1", "c0.ply,2").replace("c9.ply,5,object0\n", ""))
    pack()
    after = identities(tmp_path / "out")
    assert {name: after[name] == before[name] for name in after} == {
        "shard-00000.tar": False,
        "shard-00001.tar": False,
        "shard-00002.tar": True,
    }
    pack("fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_other_settings_replace_shards_only_when_asked(pack, tmp_path):
    pack()
    other = TINY.model_copy(update={"groups": 4})
    with pytest.raises(PitqmmError, match=r"recipe.groups: 6, not 4.*--overwrite"):
        pack(recipe=other)
    with pytest.raises(PitqmmError, match="recipe is not the model's"):
        Shards(tmp_path / "out", "rating", other)
    pack(recipe=other, overwrite=True)
    assert Shards(tmp_path / "out", "rating", other).read(9).bank(0)[0].groups.shape == (4, 8)


def test_another_table_of_the_same_name_does_not_replace_them(pack, tmp_path):
    pack()
    (tmp_path / "c0.ply").rename(tmp_path / "new.ply")
    (tmp_path / "mine.csv").write_text("file,score\nnew.ply,3\n")
    with pytest.raises(PitqmmError, match="shards of other clouds"):
        pack()


def test_a_second_job_is_kept_out_unless_it_is_another_part(pack, tmp_path, monkeypatch):
    original = writer._write_tar

    def joined_by_others(*arguments):
        monkeypatch.setattr(writer, "_write_tar", original)
        (partial := tmp_path / "out/.shard-00000.tar.0.partial").touch()
        other = TINY.model_copy(update={"groups": 4})
        for options in ({}, {"part": (1, 2)}, {"part": (2, 3)}, {"part": (2, 2), "recipe": other, "overwrite": True}):
            with pytest.raises(PitqmmError, match="another shard job is writing here"):
                pack(**options)
        assert not pack(part=(2, 2)) and partial.exists()
        return original(*arguments)

    monkeypatch.setattr(writer, "_write_tar", joined_by_others)
    assert pack(part=(1, 2)) and pack()


@pytest.mark.parametrize("name", ["manifest.json", "shard-00007.tar"])
def test_another_tools_files_are_kept(pack, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(PitqmmError, match=f"{name}.*choose another --out"):
        pack(".")
    assert (tmp_path / name).read_text() == "{}"


def test_a_missing_extra_or_a_small_disk_is_named_before_the_work(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "estimated_size", lambda *_: shutil.disk_usage(tmp_path).total)
    with pytest.raises(PitqmmError, match="out: this needs about"):
        pack()
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(PitqmmError, match=r"^this needs faiss, from the `paper` extra"):
        pack()
    assert not contents(tmp_path / "out")


def test_every_bad_file_is_reported_in_one_pass(pack, tmp_path):
    for name in ("c1.ply", "c2.ply", "c9.ply"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:500])
    with pytest.raises(PitqmmError, match=r"(?s)3 of the files.*c1.ply.*c2.ply.*c9.ply"):
        pack()
    assert set(contents(tmp_path / "out")) == {f"shard-0000{n}.{kind}" for n in (1, 2) for kind in ("tar", "json")}


def test_damage_and_later_formats_are_named(pack, tmp_path):
    pack()
    os.truncate(tmp_path / "out/shard-00002.tar", 1000)
    with pytest.raises(PitqmmError, match=r"shard-00002.tar: the shard is corrupt"):
        Shards(tmp_path / "out", "rating", TINY)
    pack()
    assert len(Shards(tmp_path / "out", "rating", TINY).entries) == 10
    (tmp_path / "out/manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(PitqmmError, match="later release"):
        Shards(tmp_path / "out", "rating", TINY)


def test_a_job_killed_at_random_moments_gives_the_same_shards(tmp_path, config):
    arguments = ["--dataset", str(write_table(tmp_path, 200)), "--scale", "1", "5", "--recipe", str(config)]
    assert main(["shard", *arguments, "--workers", "1", "--out", str(tmp_path / "alone")]) == 0
    out, moments = tmp_path / "killed", random.Random(0)
    command = [sys.executable, "-m", "pitqmm.shard", *arguments, "--workers", "2", "--out", out]
    for shards_done in (1, 3):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
            while len(list(out.glob("shard-*.json"))) < shards_done and job.poll() is None:
                time.sleep(0.005)
            time.sleep(moments.uniform(0, 0.05))
            workers = psutil.Process(job.pid).children()
            job.kill()
        assert job.returncode == -signal.SIGKILL
        assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 10)[1])
        assert all(tar.read_bytes() == (tmp_path / "alone" / tar.name).read_bytes() for tar in out.glob("*.tar"))
    finished = {name: mark for name, mark in identities(out).items() if (out / name).with_suffix(".json").exists()}
    subprocess.run(command, check=True, capture_output=True)
    assert contents(out) == contents(tmp_path / "alone")
    assert finished.items() <= identities(out).items()


def test_the_real_wpc_cloud_is_sharded_only_as_a_partial_dataset(reference, tmp_path, capsys):
    root, out = tmp_path / "wpc", tmp_path / "shards"
    command = ["shard", "--dataset", "wpc", "--root", str(root), "--out", str(out)]
    assert main(command) == 1
    message = capsys.readouterr().err
    assert "drive.google.com" in message and str(root) in message
    root.mkdir()
    for file in ("labels/wpc/WPC_MOS.xlsx", "rated-clouds/wpc/bag_level_7.ply"):
        shutil.copy(reference / "data" / file, root)
    assert main(command) == 1
    message = capsys.readouterr().err
    assert "739" in message and "bag_gQP_1_tQP_1.ply" in message and "--partial" in message
    assert main([*command, "--partial"]) == 0
    stored = Shards(out, "rating", Recipe())
    assert [(entry.content, round(entry.mos, 1)) for entry in stored.entries] == [("bag", 9.6)]
    assert stored.description.missing == 739
    np.testing.assert_equal(stored.read(0).draws(10)[9], prepare(read_cloud(root / "bag_level_7.ply"), seed=9))
