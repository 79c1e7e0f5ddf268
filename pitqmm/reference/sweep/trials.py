"""Encoding the original with one setting, scoring the result, and keeping the smallest that passes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from pitqmm.common.errors import PitqmmError
from pitqmm.common.terminal import Record
from pitqmm.common.threshold import passes
from pitqmm.io.read import Asset

log = logging.getLogger(__name__)

type ScoreFunction = Callable[[Asset], tuple[float, tuple[str, ...]]]
"""Returns the score of a decoded asset, and the ways in which it is out of the model's range."""


@dataclass(frozen=True, eq=False)
class Setting:
    name: str
    ladder: str
    strengths: tuple[float, ...]
    """Its coordinates in its ladder; a greater one means more distortion and fewer bytes."""
    suffix: str
    encode: Callable[[], tuple[bytes, Asset]]
    """Encodes the original, and returns the bitstream and the asset that it decodes to."""
    is_slow: bool = False
    count_image_bytes: Callable[[bytes], int] = lambda _: 0
    """Returns how much of a bitstream is textures."""

    def is_coarser(self, other: "Setting") -> bool:
        if (self.ladder, len(self.strengths)) != (other.ladder, len(other.strengths)):
            return False
        pairs = zip(self.strengths, other.strengths, strict=True)
        return self.strengths != other.strengths and all(own >= compared for own, compared in pairs)


@dataclass(frozen=True)
class Trial:
    setting: Setting
    byte_count: int
    image_byte_count: int
    score: float | None
    """None if so little is left of the asset that it can't be scored."""
    out_of_range: tuple[str, ...]
    passed: bool

    def to_record(self) -> Record:
        record = {"setting": self.setting.name, "bytes": self.byte_count, "score": self.score}
        return record | {"out_of_range": self.out_of_range, "passed": self.passed}


class TrialRunner:
    """Runs trials, and keeps the bitstream of only the best: the smallest that reaches `min_score`."""

    def __init__(self, score: ScoreFunction, min_score: float) -> None:
        self._score, self.min_score = score, min_score
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self.best_bitstream = b""
        self.best_asset: Asset | None = None

    def run_trial(self, setting: Setting) -> Trial:
        try:
            bitstream, decoded = setting.encode()
        except PitqmmError as error:
            raise PitqmmError(f"{setting.name}: {error}") from None
        try:
            score, out_of_range = self._score(decoded)
        except PitqmmError:
            score, out_of_range = None, ()
        passed = score is not None and passes(score, out_of_range, self.min_score)
        trial = Trial(setting, len(bitstream), setting.count_image_bytes(bitstream), score, out_of_range, passed)
        self.trials.append(trial)
        if trial.passed and (self.best is None or trial.byte_count < self.best.byte_count):
            self.best, self.best_bitstream, self.best_asset = trial, bitstream, decoded
        log.info(f"trial {len(self.trials)}: {setting.name} {'passed' if trial.passed else 'failed'}")
        return trial
