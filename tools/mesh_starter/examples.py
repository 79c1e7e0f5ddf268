"""Labelled statistics of meshes, and the files that keep them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from meshqa.learned.tiled import Statistics
from meshqa.learned.views import MOST_TILES
from pitqmm.common.files import written_aside


class Example(NamedTuple):
    statistics: Statistics
    losses: Mapping[str, float]
    """By cause; empty for a clean mesh."""
    original: int
    """Versions of one clean mesh share this number."""
    note: str
    """How it was made. Versions of one original whose notes start with the same word form a ladder."""


def write_examples(path: Path, examples: Iterable[Example], causes: Sequence[str]) -> None:
    rows = []
    for (tiles, weights, whole), losses, original, note in examples:
        padding = MOST_TILES - len(weights)
        tiles, weights = np.pad(tiles, ((0, padding), (0, 0))).astype(np.float16), np.pad(weights, (0, padding))
        rows.append((tiles, weights, whole, np.array([losses.get(c, 0) for c in causes], np.float32), original, note))
    names = ("tiles", "weights", "whole", "losses", "original", "note")
    with written_aside(path) as aside, aside.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


def read_examples(paths: Sequence[Path]) -> dict[str, np.ndarray]:
    """Each field of all the examples, with `source`. `original` is numbered anew, so that it differs between files."""
    files = [dict(np.load(path)) for path in paths]
    for number, (path, arrays) in enumerate(zip(paths, files, strict=True)):
        arrays["original"] += 100 * number
        arrays["source"] = np.full(len(arrays["note"]), path.stem)
    return {name: np.concatenate([arrays[name] for arrays in files]) for name in files[0]}


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def spread(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    """One draw from each of `count` equal parts of a range."""
    return low + (high - low) * (np.arange(count) + rng.random(count)) / count
