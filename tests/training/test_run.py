"""A run in one process: what it trains, what it refuses, and what it leaves."""

import json
import math
import shutil
import signal
import threading
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from pitqmm.__main__ import main
from pitqmm.common.errors import PitqmmError
from pitqmm.training import memory
from pitqmm.training.config import Stage, load_config, shipped_configs
from pitqmm.training.loader import Loader
from pitqmm.training.plan import Order
from pitqmm.training.run import Job
from pitqmm.training.stopping import EXIT_STOPPED
from pitqmm.training.trainer import Trainer
from tests import tiny


def train(config, *arguments):
    return main(["train", "--config", str(config), "--ranks", "1", *arguments])


@pytest.fixture
def changed(monkeypatch):
    """For each stage, whether each of the model's tensors changed while it trained."""
    stages, original = {}, Trainer.train

    def watched(trainer, *arguments):
        before = {name: tensor.clone() for name, tensor in trainer.engine.module.state_dict().items()}
        buffers = {name: tensor.clone() for name, tensor in trainer.engine.module.named_buffers(remove_duplicate=False)}
        original(trainer, *arguments)
        after = trainer.engine.module.state_dict() | dict(trainer.engine.module.named_buffers(remove_duplicate=False))
        stages[trainer.plan.number] = {name: not after[name].equal(t) for name, t in (before | buffers).items()}

    monkeypatch.setattr(Trainer, "train", watched)
    return stages


def assert_only(changes, *parts):
    assert all(any(part in name for name in changes) for part in parts)
    buffers = ("_pos_embed", "running_mean", "running_var", "num_batches_tracked")
    assert changes == {name: any(part in name for part in parts) and not name.endswith(buffers) for name in changes}


def test_each_tensor_that_should_train_changes_and_no_other(config, changed):
    assert train(config, "engine.cache_features=false") == 0
    assert_only(changed[1], "points.projector")
    assert_only(changed[2], "points.projector", "backbone.abstractor", "learned.markers", "lora_")
    saved = load_file(config.parent / "run/model/weights.safetensors")
    assert saved.keys() == {name for name, differs in changed[2].items() if differs}
    assert not saved["learned.markers.weight"][0].equal(saved["learned.markers.weight"][1])


def test_on_smolvlm_the_point_encoder_trains_fully(config, changed, tmp_path):
    tiny.write_smolvlm(tmp_path / "smol")
    fast = ("point_encoder.weights=null", "vision_layers=1", "local_statistics=true", "pooled_tokens=2")
    assert (
        train(config, f"model.backbone={tmp_path}/smol", "stage2.soft_targets=true", *(f"model.{x}" for x in fast)) == 0
    )
    assert_only(changed[1], "points.")
    assert_only(changed[2], "points.", "backbone.abstractor", "learned.markers", "lora_")
    assert main(["evaluate", str(tmp_path / "run")]) == 0


def test_stage_1_is_reused_and_stage_2_starts_from_it(config, changed, tmp_path, capsys):
    assert train(config) == 0
    changed.clear()
    assert train(config, f"output={tmp_path}/second", "stage2.learning_rate=1e-12", "model.lora.rank=1") == 0
    assert list(changed) == [2] and "stage 1: reusing" in capsys.readouterr().err
    [first] = map(load_file, tmp_path.glob("cache/stage1-*/model/weights.safetensors"))
    second = load_file(tmp_path / "second/model/weights.safetensors")
    torch.testing.assert_close({name: second[name] for name in first}, first)


def test_resuming_stage_2_does_without_stage_1(config, changed, tmp_path, monkeypatch):
    original = Trainer.train_step

    def interrupted(trainer, step, work):
        if (trainer.plan.number, step) == (2, 1):
            signal.raise_signal(signal.SIGINT)
        return original(trainer, step, work)

    monkeypatch.setattr(Trainer, "train_step", interrupted)
    assert train(config) == EXIT_STOPPED
    shutil.rmtree(tmp_path / "cache")
    changed.clear()
    assert train(config) == 0
    assert list(changed) == [2]


def test_no_stage_sees_a_test_content(config):
    for plan in Job(load_config(config, ["stage2.fold=2"]), 1).plans:
        seen = {plan.shards.entries[number].content for number in plan.order.samples}
        assert len(seen) == 2 and len(plan.test_contents) == 1 and seen.isdisjoint(plan.test_contents)


def test_a_finished_run_is_left_alone_and_a_changed_config_refused(trained, capsys):
    config, before = trained.parent / "config.json", (trained / "model/weights.safetensors").stat()
    moved = f"model.backbone={load_config(config).model.backbone}/."
    assert main(["train", moved, "--config", str(config), "--ranks", "1", "engine.loader_threads=1"]) == 0
    assert "already finished" in capsys.readouterr().err
    assert train(config, "stage2.epochs=1") == 1
    assert "stage2.epochs: 2, not 1. To extend it, ask for more than its 8 steps" in capsys.readouterr().err
    assert (trained / "model/weights.safetensors").stat().st_mtime_ns == before.st_mtime_ns


def test_two_jobs_do_not_share_a_folder(config, tmp_path, capsys):
    with FileLock(tmp_path / "run/.lock"):
        assert train(config, "stage1=null") == 1
    assert "another job is training here" in capsys.readouterr().err


def test_a_run_holds_its_folder_during_stage_1(config, tmp_path, monkeypatch):
    second, original, refused = Job(load_config(config, ["stage1=null"]), 1), Trainer.train_step, []

    def joined_by_another(trainer, step, work):
        if (trainer.plan.number, step) == (1, 0):
            with pytest.raises(PitqmmError, match="another job is training here"):
                second.train(trainer.ranks, threading.Event())
            refused.append(trainer.ranks)
        return original(trainer, step, work)

    monkeypatch.setattr(Trainer, "train_step", joined_by_another)
    assert train(config, "stage2.max_steps=1") == 0
    with pytest.raises(PitqmmError, match="this run was started with"):  # though the folder was free at its start
        second.train(refused[0], threading.Event())


def test_an_output_that_would_fail_or_lose_a_file_is_refused_before_stage_1(config, tmp_path, capsys):
    (tmp_path / "metrics.jsonl").write_text("mine")
    for override, cause in [
        (f"output={tmp_path}", "holds metrics.jsonl"),
        (f"output={config}/run", "is a file, not a folder"),
        (f"cache={config}/cache", "engine.cache_features=false"),
        (f"model.backbone={tmp_path}/moved", "name them with model.backbone=DIR"),
    ]:
        assert train(config, override) == 1 and cause in capsys.readouterr().err
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("zero_stage", [1, 2, 3])
@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_what_is_not_finite_stops_the_run_with_the_last_checkpoint_kept(config, monkeypatch, capsys, fault, zero_stage):
    original = Trainer.train_step

    def poisoned(trainer, step, work):
        if step == 2 and fault == "loss":
            work.batches[0].points.groups[0] = math.nan
        elif step == 2:
            trainer.parameters["learned.markers.weight"].register_hook(lambda gradient: gradient * math.inf)
        return original(trainer, step, work)

    overrides = ("stage1=null", "engine.checkpoint_minutes=0", f"engine.zero_stage={zero_stage}")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", poisoned)
        assert train(config, *overrides) == 1
    assert "step 3: the loss" in capsys.readouterr().err
    assert max(config.parent.glob("run/checkpoints/step-*")).name == "step-00000002"
    assert train(config, *overrides) == 0


def test_figures_reach_the_log_and_wandb_offline(config, tmp_path, monkeypatch):
    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert train(config, "stage1=null", "wandb.mode=offline") == 0
    steps = tiny.metrics(tmp_path / "run")
    assert [step["samples"] for step in steps] == [6, 6, 6, 5] * 2
    assert steps[0]["learning_rate"] == 1e-3 > steps[-1]["learning_rate"] > 0
    [log] = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert all(json.dumps(step["loss"]).encode() in log.read_bytes() for step in steps)


def test_nothing_goes_to_wandb_by_default(trained):
    assert not (trained / "wandb").exists()


def test_a_dry_run_reports_and_writes_nothing(config, trained, tmp_path, capsys):
    assert main(["train", "--config", str(config), "--dry-run", "--ranks", "3"]) == 0
    report = capsys.readouterr().out
    trainable = sum(tensor.numel() for tensor in load_file(trained / "model/weights.safetensors").values())
    assert "4 of 18 samples on 3 ranks" in report and f"{trainable:,} of" in report and "memory for each" in report
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("stage2.epoch=3", "stage2: unknown key 'epoch'; did you mean 'epochs'?"),
        ("stage2.epochs=many", "stage2.epochs: Input should be a valid integer"),
        ("stage2.epochs=true", "stage2: 'epochs' must be a number"),
        ("engine.zero_stage=4", "engine.zero_stage"),
        ("model.recipe=quick", "unknown recipe 'quick'"),
        ("model.recipe.groups=5", "recipe is not the model's (groups: 6, not 5)"),
        ("stage2.fold=9", "no fold 9"),
        ("stage1.shards=nowhere", "nowhere: there are no shards here"),
        ("seed.x=1", "seed"),
        ("epochs", "key=value"),
    ],
)
def test_a_wrong_key_is_named_before_any_weights_load(config, capsys, override, cause):
    assert train(config, "model.backbone=/no/such/folder", override) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("name", "epochs"), [("lspcqa", 5), ("lspcqa-small", 30), ("sjtu", 90), ("wpc", 30)])
def test_shipped_configs_have_the_papers_settings(name, epochs):
    config = load_config(name)
    assert config == load_config(shipped_configs()[name])
    assert (config.stage1.epochs, config.stage1.batch_size, config.stage1.learning_rate) == (3, 12, 2e-3)
    assert (config.stage2.epochs, config.stage2.batch_size, config.stage2.learning_rate) == (epochs, 10, 2e-4)
    assert config.model.lora.model_dump() == {"rank": 128, "alpha": 256, "dropout": 0.05}


def test_less_memory_shrinks_the_micro_batch_before_it_recomputes(config):
    job = Job(load_config(config), 1)
    plan, cpu = job.plans[1], torch.device("cpu")
    model, fits, budget = job.build(plan).model, [], 100.0
    for _ in range(5):
        fits.append(memory.fit_step(model, plan, job.config.engine.model_copy(update={"memory_gb": budget}), cpu))
        budget = (fits[-1].estimate - 10) / 1e9
    assert [fit[:2] for fit in fits] == [(6, 0), (3, 0), (2, 0), (1, 0), (1, 1)]
    assert len(Loader(model, plan, job.config.engine, 2, None).load(next(plan.order.rank_samples(0, 0))).batches) == 3


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 5), st.integers(0, 99), st.integers(1, 4))
def test_the_order_covers_each_epoch_once_and_resumes_anywhere(count, ranks, batch, seed, batch_ranks):
    order = Order(
        range(count), Stage(shards=".", epochs=2, batch_size=batch, learning_rate=1), ranks, seed, batch_ranks
    )
    shares = [share for rank in range(ranks) for share in order.rank_samples(rank, 0)]
    assert {len(share.samples) for share in shares} == {math.ceil(batch * batch_ranks / ranks)}
    alone = replace(order, ranks=1).rank_samples(0, 0)
    for step, whole in enumerate(alone):
        parts = [n for share in shares[step :: order.steps] for n in share.samples[: share.real]]
        assert sorted(parts) == sorted(whole.samples[: whole.real])
    for epoch in (0, 1):
        assert sorted(n for s in shares if s.epoch == epoch for n in s.samples[: s.real]) == list(range(count))
    assert list(order.rank_samples(0, seed % order.steps)) == shares[seed % order.steps : order.steps]
    assert sorted(order.draw(seed, epoch, 1, 10) for epoch in range(10)) == list(range(10))
