"""Training meshes that no person rated: clean ones under conditions that people rated, with transferred labels."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from trimesh.creation import icosphere

from meshqa.corpus import Corpus, Example
from meshqa.extract import opened
from meshqa.learned.distortions import add_noise, quantise, simplify
from meshqa.learned.labels import STUDY_FACES, score_of, transferred_loss
from meshqa.surface import Surface, build_surface
from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.scale import Scale

TRANSFERRED = "transferred from the same conditions in SJTU-H3D and TMQA; no person rated these meshes"
SCALE = Scale(low=1, high=5)
OBJECTS = 5
"""How many are generated, so that fitting can be tried without any data."""


def versions(surface: Surface, rng: np.random.Generator) -> Iterator[tuple[str, int, Surface, float]]:
    """The distortion, level, mesh and loss of the pristine surface (level 0) and of each distorted version (1 to 4)."""
    yield "pristine", 0, surface, 0
    for level, sigma in enumerate((0.0005, 0.001, 0.0015, 0.002), 1):
        yield "noise", level, add_noise(surface, sigma, rng), transferred_loss("geometry_noise", sigma)
    for level, bits in enumerate((10, 9, 8, 7), 1):
        yield "quantisation", level, quantise(surface, bits), transferred_loss("position_bits", bits)
    for level, kept in enumerate((0.4, 0.2, 0.1, 0.05), 1):
        yield "simplification", level, simplify(surface, kept), transferred_loss("faces", kept * STUDY_FACES)


def distorted_examples(content: str, pristine: Surface, names: Sequence[str]) -> list[Example]:
    """A pristine surface and its distorted versions. The noise is seeded by `content`."""
    rng = np.random.default_rng(list(hashlib.sha256(content.encode(errors="replace")).digest()))
    examples = []
    for distortion, level, surface, loss in versions(pristine, rng):
        name = f"{content} {distortion} {level}" if level else content
        examples.append(Example.of(surface, names, name, content, score_of(loss), distortion, level))
    return examples


def distorted_corpus(paths: Iterable[Path], names: Sequence[str]) -> Corpus:
    """The distorted versions of pristine files, each of which is one object."""
    examples: list[Example] = []
    seen: dict[str, Path] = {}
    for path in paths:
        if path.stem in seen:
            raise PitqmmError(
                f"{path}: it has the name of {seen[path.stem]}, and copies of one object would inflate the figures; "
                "leave one out, or rename it"
            )
        seen[path.stem] = path
        with opened(path) as surface:
            examples += distorted_examples(path.stem, surface, names)
    return Corpus(examples, SCALE, TRANSFERRED)


def pebble(seed: int, subdivisions: int = 5) -> Surface:
    """A lumpy solid with patches of fine relief, and irregular triangles: `5 * 4**subdivisions` of them."""
    rng = np.random.default_rng(seed)
    sphere = icosphere(subdivisions)
    points = np.asarray(sphere.vertices)

    def waves(frequency: float) -> np.ndarray:
        return np.sin(points @ rng.normal(0, frequency, (3, 16)) + rng.uniform(0, 2 * np.pi, 16)).sum(axis=1) / 8**0.5

    relief = rng.uniform(0.003, 0.012) * waves(7) * (1 + np.tanh(2 * waves(1.5)))
    vertices = points * np.exp(0.12 * waves(1.5) + relief)[:, None] * rng.uniform(0.7, 1.3, 3)
    return simplify(build_surface(vertices, sphere.faces), 0.25)


def generated_corpus(names: Sequence[str]) -> Corpus:
    examples = [
        example for seed in range(OBJECTS) for example in distorted_examples(f"pebble{seed}", pebble(seed), names)
    ]
    return Corpus(examples, SCALE, TRANSFERRED)
