"""Logging of a stage's metrics to a progress bar, a JSON Lines file and, only if the config enables it, wandb."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import write_text, writing
from pitqmm.common.settings import digest
from pitqmm.model.card import RUN
from pitqmm.training.config import TrainConfig, WandbConfig
from pitqmm.training.folder import METRICS_FILENAME
from pitqmm.training.stopping import Stopped

StepMetrics = dict[str, float]
MetricsSink = Callable[[StepMetrics], object]


class MetricsTracker:
    """Unless `is_enabled`, which is true only on the main process, the tracker discards all metrics."""

    def __init__(self, directory: Path, stage: int, config: TrainConfig, is_enabled: bool) -> None:
        self._directory, self._stage, self._config, self._is_enabled = directory, stage, config, is_enabled
        self._sinks: list[MetricsSink] = []

    @contextmanager
    def open_sinks(self, completed_steps: int, total_steps: int) -> Iterator[None]:
        with ExitStack() as stack:
            if self._is_enabled:
                self._sinks = [
                    self._open_file_sink(completed_steps),
                    self._open_progress_sink(stack, completed_steps, total_steps),
                ]
                if self._config.wandb:
                    self._sinks.append(self._open_wandb_sink(stack, self._config.wandb))
            yield

    def log_metrics(self, metrics: StepMetrics) -> None:
        for sink in self._sinks:
            sink(metrics)

    def _open_file_sink(self, completed_steps: int) -> MetricsSink:
        path = self._directory / METRICS_FILENAME
        # Drop the lines of the steps after the checkpoint, since those steps are repeated.
        lines = path.read_text().splitlines(keepends=True) if path.exists() and completed_steps else []
        write_text(path, "".join(line for line in lines if _is_completed_step(line, completed_steps)))

        def append_metrics(metrics: StepMetrics) -> None:
            with writing(path), path.open("a") as file:
                file.write(json.dumps({"stage": self._stage} | metrics) + "\n")

        return append_metrics

    def _open_progress_sink(self, stack: ExitStack, completed_steps: int, total_steps: int) -> MetricsSink:
        progress_bar = stack.enter_context(
            tqdm(desc=f"stage {self._stage}", total=total_steps, initial=completed_steps, unit="step", mininterval=2)
        )

        def display_metrics(metrics: StepMetrics) -> None:
            if "loss" in metrics:
                postfix = f"loss {metrics['loss']:.3f}, {metrics['samples_per_second']:.3g} samples/s"
                progress_bar.set_postfix_str(postfix, refresh=False)
                progress_bar.update()
            if fields := [f"{key} {value:.3f}" for key, value in metrics.items() if key.startswith("validation_")]:
                progress_bar.write(f"step {metrics['step']:,}: {', '.join(fields)}", sys.stderr)

        return display_metrics

    def _open_wandb_sink(self, stack: ExitStack, wandb_config: WandbConfig) -> MetricsSink:
        import wandb

        try:
            run = wandb.init(
                **wandb_config.model_dump(),
                name=f"{self._config.output.name} stage {self._stage}",
                # The id is constant until `run.json` is rewritten, so a resumed run appends to the same wandb run.
                id=digest(str(self._directory.resolve()), (self._directory / RUN).stat().st_mtime_ns),
                resume="allow",
                dir=self._directory,
                config=self._config.model_dump(mode="json"),
            )
        except wandb.errors.Error as error:
            raise PitqmmError(f"wandb: {error}. Run `wandb login`, or set wandb.mode=offline") from None

        def finish_run(error_type: type[BaseException] | None, *_: object) -> None:
            # wandb's context manager would print a traceback for any exception, and mark the run as failed.
            run.finish(exit_code=0 if error_type in (None, Stopped) else 1)

        stack.push(finish_run)
        run.define_metric("*", step_metric="step")
        return run.log


def _is_completed_step(line: str, completed_steps: int) -> bool:
    with suppress(ValueError):  # SIGKILL can truncate the last line
        return json.loads(line)["step"] <= completed_steps
    return False
