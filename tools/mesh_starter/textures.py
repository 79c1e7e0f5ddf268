"""Damaged textures with their transferred labels, on clean and on damaged shapes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from meshqa.learned.corners import is_corner
from meshqa.learned.labels import transferred_loss
from pitqmm.common.causes import BLUR, COLOUR_COMPRESSION, COLOUR_NOISE
from pitqmm.io.part import Part, Sampler
from pitqmm.io.read import read_source
from pitqmm.io.surface import ColouredSurface
from pitqmm.scoring.mesh.pixels import Pixels
from pitqmm.scoring.mesh.texture import TILES, WARPED, Texture
from pitqmm.scoring.mesh.verdict import shape_of
from tools.mesh_starter import conditions
from tools.mesh_starter.conditions import CONDITIONS, Parts, repainted
from tools.mesh_starter.examples import Example, log_uniform, spread
from tools.mesh_starter.sources import FINE

LEVELS_PER_LOSS = 1.5
"""A label takes no more loss than the mean change of the colours, in levels, over this. A plain colour can't blur."""

KINDS = {
    "uv_bits": (WARPED, 5, 11),
    "texture_size": (BLUR, 32, 1024),
    "colour_noise": (COLOUR_NOISE, 5, 100),
    "jpeg_quality": (COLOUR_COMPRESSION, 2, 60),
}
"""The cause, and the range of the strengths."""


class Original:
    """A mesh with a clean texture, which its versions are compared with."""

    def __init__(self, parts: Parts, number: int) -> None:
        surface = ColouredSurface(parts)
        shape, self.parts, self.number = shape_of(surface), surface.parts, number
        self._pixels = Pixels(shape.views, shape.views.tiles.select(slice(TILES)))
        self._corners = is_corner(shape.angle_sums)
        self._clean = Texture(surface, self._pixels, self._corners)

    def clean(self) -> Example:
        return Example(self._clean.statistics, {}, self.number, "clean")

    def version(self, strengths: dict[str, float], rng: Generator, note: str = "") -> Example:
        """With a `note`, the textures are then resized, which hides their small size and JPEG's grid."""
        parts = self.parts
        for kind, strength in strengths.items():
            parts = CONDITIONS[kind](parts, strength, rng)
        if note:
            side = int(rng.integers(900, 1100))
            parts = repainted(parts, lambda image: image.resize((side, side), Image.Resampling.BILINEAR))
        texture = Texture(ColouredSurface(parts), self._pixels, self._corners)
        change = np.abs(texture.colours.astype(np.int16) - self._clean.colours).sum() / (3 * len(self._pixels.places))
        losses = {KINDS[kind][0]: transferred_loss(kind, strength) for kind, strength in strengths.items()}
        visible = min(1, change / LEVELS_PER_LOSS / np.linalg.norm(list(losses.values())))
        losses = {cause: visible * loss for cause, loss in losses.items()}
        return Example(texture.statistics, losses, self.number, f"{note}{'+'.join(strengths)} {[*strengths.values()]}")


def of_source(path: Path, rng: Generator) -> Iterator[Example]:
    source = read_source(path)
    assert isinstance(source, ColouredSurface)
    fine = len(source.corners) >= FINE
    simple = conditions.faces_kept(source.parts, log_uniform(rng, 0.05, 0.5), rng) if fine else source.parts
    rough = conditions.position_bits(source.parts if rng.random() < 0.6 else simple, rng.uniform(6, 9.5), rng)
    for number, parts in enumerate([source.parts, _recoloured(simple, rng), _recoloured(rough, rng)]):
        yield (original := Original(parts, number)).clean()
        for kind, (_, low, high) in KINDS.items():
            for strength in np.exp(spread(rng, np.log(low), np.log(high), 2 if number else 4)):
                yield original.version({kind: strength}, rng)
        for _ in range(3):  # as in TMQA
            strengths = {"uv_bits": rng.uniform(6, 11), "texture_size": log_uniform(rng, 400, 2048)}
            yield original.version(strengths | {"jpeg_quality": log_uniform(rng, 8, 95)}, rng)
        kind = ("texture_size", "jpeg_quality", "texture_size")[number]
        yield original.version({kind: log_uniform(rng, KINDS[kind][1], 0.4 * KINDS[kind][2])}, rng, "resized ")
    yield Original(conditions.geometry_noise(source.parts, log_uniform(rng, 3e-4, 3e-3), rng), 3).clean()
    yield Original(conditions.position_bits(source.parts, rng.uniform(5, 8), rng), 4).clean()
    # A repeated texture stands in for one of 4,096 pixels or more, which no source has.
    repeats = rng.uniform(2, 5)
    tiled = [
        part if part.uv is None else replace(part, uv=part.uv * repeats, sampler=Sampler()) for part in source.parts
    ]
    for number, parts in ((5, tiled), (6, [_with_vertex_colours(part) for part in source.parts])):
        yield (original := Original(parts, number)).clean()
        yield original.version({"colour_noise": log_uniform(rng, 10, 100)}, rng)


def off_jpegs_grid(path: Path, rng: Generator) -> Iterator[Example]:
    """The sources' textures are JPEGs. Without these, one that shows no grid would pass for a resized one."""
    source = read_source(path)
    assert isinstance(source, ColouredSurface)
    parts = [_rolled(part, *rng.choice([1, 2, 3, 5, 6, 7], 2)) for part in source.parts]
    grainy = conditions.colour_noise(_recoloured(parts, rng), rng.uniform(0.5, 1.5), rng)
    for number, each in enumerate([parts, grainy]):
        yield (original := Original(each, number)).clean()
        for kind, (_, low, high) in KINDS.items():
            yield original.version({kind: log_uniform(rng, (low * high) ** 0.5 if number else low, high)}, rng)


def _rolled(part: Part, rows: int, columns: int) -> Part:
    if part.uv is None or part.texture is None:
        return part
    uv = part.uv + np.array([columns, -rows]) / part.texture.shape[1::-1]
    return replace(part, uv=uv, texture=np.roll(part.texture, (rows, columns), (0, 1)), sampler=Sampler())


def _recoloured(parts: Parts, rng: Generator) -> Parts:
    matrix = np.eye(3, 4)[rng.permutation(3)] * rng.uniform(0.7, 1.2, (3, 1))
    return repainted(parts, lambda image: image.convert("RGB", tuple(matrix.ravel())))


def _with_vertex_colours(part: Part) -> Part:
    if part.uv is None or part.texture is None or part.faces is None:
        return part
    columns, rows = np.moveaxis(((part.uv * [1, -1]) % 1 * 0.9999 * part.texture.shape[1::-1]).astype(int), 2, 0)
    rgb = np.zeros(part.xyz.shape, np.uint8)
    rgb[part.faces] = part.texture[rows, columns]
    return Part(part.xyz, rgb, faces=part.faces)
