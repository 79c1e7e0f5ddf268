"""Time stage 2 and evaluation at the paper's widths, against the published recipe, with random weights.

python benchmarks/train.py [--rounds N] [--ranks N] [--work DIR] [--only train|evaluate] [--micro-batches N ...]

On a CPU it times two layers of each component, interleaved, and scales them to the full depth (see `parts.py`). On a
GPU it runs the real trainer on the full model; the baseline uses `PUBLISHED_ENGINE` and its fastest micro-batch size.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from parts import CallCounts, ComponentFactory, Components, LayerCounts

from pitqmm.common.terminal import positive_int
from pitqmm.data.datasets import load_dataset
from pitqmm.data.datasets.catalogue import CATALOGUE
from pitqmm.data.shards.reader import Shards
from pitqmm.data.shards.writer import write_shards
from pitqmm.data.synth.make import synthesise
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.data.synth.versions import Synthesis
from pitqmm.model.answers import Wording
from pitqmm.model.batch import Batch, stack_patches, stack_turns, stack_views
from pitqmm.model.config import ModelConfig, PointEncoderConfig
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.predict import predict
from pitqmm.model.random_weights import write_owl2, write_point_bert
from pitqmm.model.store import build, place
from pitqmm.training.config import TrainConfig, load_config
from pitqmm.training.ranks import find_free_port

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
PAPER_CONFIG, COMPACT_CONFIG, FAST_CONFIG = load_config("wpc"), load_config("wpc-compact"), load_config("fast-owl2")
WPC_DESCRIPTION = CATALOGUE["wpc"].description
TEMPLATE = Wording(setup=f"{WPC_DESCRIPTION.context} {WPC_DESCRIPTION.rendering}")
SEED_COUNT = 10
WARMUP_STEP_COUNT = 3
MEMORY_LIMIT_GB = 38
"""The usable memory of a 40 GB GPU. Every variant must stay below it."""
PUBLISHED_ENGINE = {
    "recomputed_layers": LayerCounts().decoder,
    "compile": False,
    "cache_features": False,
    "stored_groups": False,
    "logits_everywhere": True,
}
_TWO_LAYERS = {"num_hidden_layers": 2}
SHALLOW_OWL2_CONFIG = _TWO_LAYERS | {"visual_config": {"visual_model": _TWO_LAYERS, "visual_abstractor": _TWO_LAYERS}}


@dataclass
class Benchmark:
    directory: Path
    rank_count: int
    precision: str
    round_count: int

    def write_inputs(self) -> None:
        if not (self.directory / "point_bert.pt").exists():
            write_owl2(self.directory / "owl2", {} if HAS_GPU else SHALLOW_OWL2_CONFIG, TEMPLATE.setup, DEVICE)
            write_point_bert(self.directory / "point_bert.pt", PointEncoderConfig())
        mesh_paths = write_shapes(self.directory / "shapes", 5 * self.rank_count if HAS_GPU else 1)
        synthesise(mesh_paths, self.directory / "set", Synthesis(distortions=("wpc",), points=100_000))
        dataset = load_dataset(str(self.directory / "set"))
        dataset = replace(dataset, description=dataset.description.model_copy(update={"context": TEMPLATE.setup}))
        for config in (PAPER_CONFIG, FAST_CONFIG) if HAS_GPU else (PAPER_CONFIG,):
            write_shards(dataset, self.directory / config.stage2.shards, config.model.recipe)

    def override_model_config(self, config: ModelConfig) -> ModelConfig:
        """Return `config` with the random weights and the precision of this benchmark."""
        encoder = config.point_encoder.model_copy(update={"weights": str(self.directory / "point_bert.pt")})
        changes = {"backbone": str(self.directory / "owl2"), "precision": self.precision, "point_encoder": encoder}
        return config.model_copy(update=changes)

    def build_paper_model(self) -> PitQmm:
        return place(build(self.override_model_config(PAPER_CONFIG.model), TEMPLATE).model, torch.device(DEVICE))

    def read_samples(self) -> list:
        """Return the first cloud's sample for each seed."""
        shards = Shards(self.directory / PAPER_CONFIG.stage2.shards, "rating", PAPER_CONFIG.model.recipe)
        return shards.read(0).draws(SEED_COUNT)

    def time_components(self, task: str | None) -> None:
        """Time `task`, which is "train", "evaluate", or None for both."""
        model, sample = self.build_paper_model(), self.read_samples()[0]
        inputs = stack_views(model.backbone, [sample.views]), stack_patches(model.settings, [sample.patches])
        turn_tensors = stack_turns([model.prompt.create_answer_turn(np.eye(5)[0])])
        batch = Batch(torch.tensor(model.prompt.prefix_ids), *inputs, *turn_tensors)
        factory = ComponentFactory(model, batch, LayerCounts())
        token_count = sum(segment.tokens.shape[1] for segment in factory.segments)
        print(f"{token_count:,} tokens, {len(batch.prefix_ids)} in the prompt prefix")
        if task != "evaluate":
            for parameter in model.train().get_trainable_parameters(2).values():
                parameter.requires_grad_(True)
            stage, pooled_tokens = PAPER_CONFIG.stage2, COMPACT_CONFIG.model.pooled_tokens
            components, call_counts = factory.create_training_components(stage.batch_size, stage.epochs, pooled_tokens)
            self._report_timings("a sample", components, call_counts)
        if task != "train":
            model.eval()
            self._report_timings(f"a cloud's {SEED_COUNT} seeds", *factory.create_evaluation_components(SEED_COUNT))

    def _report_timings(self, unit: str, components: Components, call_counts: CallCounts) -> None:
        """Print CPU times, which exclude scheduling delays. Ratios are computed within a round, to cancel drift."""
        rounds = []
        for index in range(self.round_count):
            names = reversed(components) if index % 2 else components
            rounds.append({name: measure_seconds(components[name], time.process_time) for name in names})
            print(f"round {index + 1} of {self.round_count}", file=sys.stderr, flush=True)
        print(f"CPU seconds: the median of {self.round_count} rounds (their range)")
        for name in components:
            print(f"  {name:32}{format_median_and_range([timings[name] for timings in rounds], '.2f')}")
        totals = {
            variant: np.array([sum(count * timings[name] for name, count in counts.items()) for timings in rounds])
            for variant, counts in call_counts.items()
        }
        baseline = next(iter(totals.values()))
        for variant, total in totals.items():
            speedup = "" if total is baseline else f"; {format_median_and_range(baseline / total, '.2f')} times as fast"
            print(f"{variant}, {unit} at full depth: {format_median_and_range(total, ',.0f')}{speedup}", flush=True)

    def measure_throughput(
        self, name: str, config: TrainConfig, engine: dict[str, Any], baseline: float | None = None
    ) -> float:
        """Return the median samples per second after the warm-up, or 0 on failure or above the memory limit.

        Without `baseline`, the run is itself a baseline, and uses the published code's recomputation.
        """
        run_directory, config_path = self.directory / "run", self.directory / "config.json"
        stage = {"shards": self.directory / config.stage2.shards, "fold": None}
        changes = {
            "output": run_directory,
            "cache": self.directory / "cache",
            "model": self.override_model_config(config.model),
            "stage1": None,
            "stage2": config.stage2.model_copy(update=stage | {"max_steps": WARMUP_STEP_COUNT + self.round_count}),
            "engine": config.engine.model_copy(update=engine | {"memory_gb": MEMORY_LIMIT_GB}),
        }
        config.model_copy(update=changes).write(config_path)
        shutil.rmtree(run_directory, ignore_errors=True)
        launcher = ["deepspeed.launcher.runner", f"--num_gpus={self.rank_count}", f"--master_port={find_free_port()}"]
        baseline_script = Path(__file__).with_name("published_rank.py")
        entry_point = [baseline_script] if baseline is None else ["--module", "pitqmm", "train"]
        command = [sys.executable, "-m", *launcher, "--no_local_rank", *entry_point, f"--config={config_path}"]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            print(f"{name}: failed\n{result.stderr[-1500:]}")
            return 0
        lines = (run_directory / "metrics.jsonl").read_text().splitlines()
        steps = [json.loads(line) for line in lines[WARMUP_STEP_COUNT:]]
        throughputs, peak_gb = [step["samples_per_second"] for step in steps], steps[-1].get("peak_memory_gb", 0)
        speedup = f", {statistics.median(throughputs) / baseline:.2f}x" if baseline else ""
        print(
            f"{name:28}{format_median_and_range(throughputs, '.3f')} samples/s{speedup}, "
            f"waits {statistics.mean(step['data_wait'] for step in steps):.2%} for data, peak {peak_gb:.1f} GB"
        )
        return statistics.median(throughputs) if peak_gb < MEMORY_LIMIT_GB else 0

    def time_steps(self, micro_batch_sizes: Sequence[int]) -> None:
        """On one rank ZeRO-3 partitions nothing, so the baseline uses ZeRO-2 there to avoid its overhead."""
        engine = PUBLISHED_ENGINE | {"share_opening": False, "zero_stage": 3 if self.rank_count > 1 else 2}
        baseline = max(
            self.measure_throughput(f"published, micro-batch {size}", PAPER_CONFIG, engine | {"micro_batch": size})
            for size in micro_batch_sizes
        )
        self.measure_throughput("pitqmm", PAPER_CONFIG, {"cache_features": True}, baseline)
        self.measure_throughput("compact", COMPACT_CONFIG, {"cache_features": True}, baseline)
        self.measure_throughput("pitqmm, no feature cache", PAPER_CONFIG, {"cache_features": False}, baseline)
        self.measure_throughput("fast", FAST_CONFIG, {"cache_features": True}, baseline)

    def time_predictions(self) -> None:
        model, samples = self.build_paper_model(), self.read_samples()
        variants = (lambda: [predict(model, [[sample]]) for sample in samples]), (lambda: predict(model, [samples]))
        # The variants are interleaved, so that drift affects both equally. The first round is a warm-up.
        rounds = [
            [measure_seconds(variant, time.perf_counter) for variant in variants] for _ in range(1 + self.round_count)
        ]
        separate_seconds, shared_seconds = np.array(rounds[1:]).T
        print(
            f"{SEED_COUNT} seeds: {format_median_and_range(separate_seconds, '.2f')} s in separate passes, "
            f"{format_median_and_range(shared_seconds, '.2f')} s with the prefix shared"
        )
        print(f"{format_median_and_range(separate_seconds / shared_seconds, '.2f')} times as fast")
        print(f"One seed: {format_median_and_range(1000 * separate_seconds / SEED_COUNT, '.0f')} ms")


def measure_seconds(function: Callable[[], object], clock: Callable[[], float]) -> float:
    start_time = clock()
    function()
    return clock() - start_time


def format_median_and_range(values: Sequence[float], format_spec: str) -> str:
    return f"{np.median(values):{format_spec}} ({min(values):{format_spec}} to {max(values):{format_spec}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=positive_int, default=5, help="repeats of each measurement (default: 5)")
    parser.add_argument("--ranks", type=positive_int, default=1, help="GPUs to train on (default: 1)")
    parser.add_argument("--precision", choices=("bf16", "fp32"), help="default: bf16 on a GPU, fp32 on a CPU")
    parser.add_argument("--work", type=Path, metavar="DIR", help="directory that caches the weights and shards")
    parser.add_argument("--only", choices=("train", "evaluate"))
    parser.add_argument(
        "--micro-batches",
        type=positive_int,
        nargs="+",
        default=(1, 2, 5, 10),
        metavar="N",
        help="micro-batch sizes that the baseline tries on a GPU (default: 1 2 5 10)",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        precision = args.precision or ("bf16" if HAS_GPU else "fp32")
        benchmark = Benchmark(args.work or Path(temporary_directory), args.ranks, precision, args.rounds)
        benchmark.write_inputs()
        print(torch.cuda.get_device_name() if HAS_GPU else f"CPU, {torch.get_num_threads()} threads,", precision)
        if not HAS_GPU:
            benchmark.time_components(args.only)
        if HAS_GPU and args.only != "evaluate":
            benchmark.time_steps(args.micro_batches)
        if HAS_GPU and args.only != "train":
            benchmark.time_predictions()


if __name__ == "__main__":
    main()
