"""Damaged shapes with their labels.

Noise, position bits and simplification carry the labels that people gave them. Smoothed and reconstructed surfaces
carry that of the position bits that move a surface as far. That of floating pieces is set by a formula.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import trimesh
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from meshqa.learned.distortions import add_noise, longest_side, quantise, simplify, smooth
from meshqa.learned.labels import STUDY_FACES, transferred_loss
from meshqa.learned.shape import FEW_FACES, FLOATING, LOST_DETAIL, Shape
from meshqa.learned.views import EMPTY, Views, look_at
from meshqa.surface import Surface, build_surface
from pitqmm.cloud.spatial import find_cells
from pitqmm.common.causes import COARSE_GRID, GEOMETRY_NOISE
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.studies import load_study
from pitqmm.data.synth.voxels import voxelise
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.io.read import read_mesh, read_source
from pitqmm.io.surface import ColouredSurface
from tools.mesh_starter.examples import Example, log_uniform, spread
from tools.mesh_starter.meshlab import Reconstructor, decimate
from tools.mesh_starter.originals import embossed, solid, turned
from tools.mesh_starter.sources import FINE

TURN_PER_LOSS, ON_A_GRID = 0.15, 0.04
"""A label takes no more loss than the mean turn of the normals, in radians, over this: a box on its grid is unharmed.
Where the grid can be measured, the study's label is followed further, since a coarse grid also warps the texture."""
GRID = 511
_SLIGHT_TURN = Rotation.from_rotvec([0.001, 0.0013, 0.0007]).as_matrix()


class Original:
    """A clean shape, which its versions are compared with."""

    def __init__(self, surface: Surface, number: int) -> None:
        self.surface, self.number = surface, number
        self.views = look_at(surface.vertices, surface.faces)
        self._tiles = self.views.cut(600)
        self._normals = self.views.normals(self._tiles)
        self._places = {(a.tobytes(), o.tobytes()): i for i, (a, o) in enumerate(zip(*self._tiles[2:], strict=True))}

    def clean(self) -> Example:
        return Example(Shape(self.views).statistics, {}, self.number, "clean")

    def version(self, surface: Surface, note: str, losses: dict[str, float], moved: str | None = None) -> Example:
        """`moved` names the cause that is charged with how far the surface has moved, if that is the greater loss."""
        shape = Shape(look_at(surface.vertices, surface.faces, self.views.frame))
        turn, offset = self._change(shape.views, shape.normals)
        if moved:
            # Rounding to a grid moves a mesh's surface by about a fifth of the step.
            bits = np.log2(0.2 * longest_side(self.views.vertices) / max(offset, 1e-6))
            losses = losses | {moved: max(losses.get(moved, 0), transferred_loss("position_bits", max(bits, 1)))}
        limit = turn / (ON_A_GRID if shape.on_grid else TURN_PER_LOSS)
        visible = min(1, limit / (np.linalg.norm(list(losses.values())) + 1e-9))
        return Example(shape.statistics, {cause: visible * loss for cause, loss in losses.items()}, self.number, note)

    def _change(self, views: Views, normals: np.ndarray) -> tuple[float, float]:
        """The mean turn of the normals, and the root mean square offset of the surface in pixels."""
        places = np.array(
            [self._places.get((a.tobytes(), o.tobytes()), -1) for a, o in zip(*views.tiles[2:], strict=True)]
        )
        ours, theirs = places[places >= 0][:96], np.flatnonzero(places >= 0)[:96]
        both = (self._tiles.faces[ours] != EMPTY) & (views.tiles.faces[theirs] != EMPTY)
        before, after = self._normals[ours][both], normals[theirs][both]
        offsets = (self._tiles.depth[ours][both] - views.tiles.depth[theirs][both]) * before[:, 2]
        limit = 6 * np.median(np.abs(offsets))  # beyond it, a pixel shows another part of the object
        offsets, tile = offsets.clip(-limit, limit), np.nonzero(both)[0]
        offsets -= (np.bincount(tile, offsets) / np.bincount(tile).clip(1))[tile]  # nobody sees an even shrinking
        return np.linalg.norm(after - before, axis=1).mean(), offsets.std()


def of_source(path: Path, rng: Generator) -> Iterator[Example]:
    surface = _read(path)
    fine = len(surface.faces) >= FINE
    surfaces = [surface, turned(surface, rng), turned(surface, rng)]
    if fine and isinstance(source := read_source(path), ColouredSurface):
        dense = embossed(surface, source, rng)
        surfaces += [dense, turned(simplify(dense, rng.uniform(0.2, 0.4)), rng)]
    for number, each in enumerate(surfaces):
        yield (original := Original(each, number)).clean()
        yield from _distorted(original, rng, 2 if fine else 1)
        if fine and number in (0, 1, 3):
            yield from _coarsened(original, rng)


def of_solids(rng: Generator) -> Iterator[Example]:
    for number in range(10):
        surface = solid(rng)
        yield (original := Original(turned(surface, rng) if number % 2 else surface, number)).clean()
        yield from _distorted(original, rng, 1)


def rescanned(path: Path, rng: Generator) -> Iterator[Example]:
    """A fine Poisson surface as the original. Most scans are one, so its kind of triangles must not count as damage."""
    surface = _slender(turned(_read(path), rng))
    points = ColouredSurface([Part(surface.vertices, faces=surface.faces)]).sample(120_000, 0).xyz
    points += rng.normal(0, rng.uniform(0, 0.25), points.shape)
    scan = Reconstructor(look_at(surface.vertices, surface.faces))(points, 8)
    for number, each in enumerate([scan, turned(scan, rng), simplify(scan, rng.uniform(0.3, 0.6))]):
        yield (original := Original(each, number)).clean()
        yield from _distorted(original, rng, 1)
    yield from _coarsened(original, rng)


def reconstructions(path: Path, encoders: Encoders, rng: Generator) -> Iterator[Example]:
    """Poisson and marching-cubes surfaces of coarse, compressed and noisy clouds. Some are smoothed or simplified."""
    surface = _read(path)
    yield (original := Original(_slender(turned(surface, rng) if rng.random() < 0.3 else surface), 0)).clean()
    source = ColouredSurface([Part(original.surface.vertices, faces=original.surface.faces)])
    voxels, poisson = voxelise(source, np.eye(3), GRID, 0.5, None, rng).xyz, Reconstructor(original.views)

    def coarse(bits: float) -> tuple[np.ndarray, float]:
        cells = np.rint(voxels / (step := 2 ** (9 - bits)))
        return cells[find_cells(cells, 1).first], step

    def finished(surface: Surface, note: str, cause: str, bits: float = 13) -> Iterator[Example]:
        losses = {cause: transferred_loss("position_bits", bits)}
        yield original.version(surface, note, losses, cause)
        yield original.version(smooth(surface, int(rng.integers(1, 6)), (0.5,)), f"smoothed_{note}", losses, cause)
        if len(surface.faces) > 50_000:
            yield original.version(simplify(surface, rng.uniform(0.2, 0.5)), f"simplified_{note}", losses, cause)

    for bits in (np.float64(rng.choice([5.5, 6, 6.5])), 7, np.float64(rng.choice([7.5, 8, 8]))):
        cells, step = coarse(bits)
        depth, neighbours = (
            int(bits) + int(rng.choice([0, 1, 1, 2] if bits < 8 else [0, 0, 1])),
            int(rng.integers(7, 30)),
        )
        surface = poisson(cells * step, depth, neighbours, float(rng.choice([1.0, 2, 4, 4])))
        yield from finished(surface, f"poisson {bits} {depth}", COARSE_GRID, bits)
    for bits in (6, 7, 8, np.float64(rng.choice([6.5, 7.5, 9]))):
        if surface_or_none := _marched(*coarse(bits), float(rng.choice([0, 0.6, 0.8, 1.2]))):
            yield next(finished(surface_or_none, f"cubes {bits}", COARSE_GRID, bits))
    sample = source.sample(120_000, 0).xyz
    yield from finished(poisson(sample[::6], depth := int(rng.integers(5, 8)), 20, 2), f"melted {depth}", LOST_DETAIL)
    last: list[Callable[[], Iterator[Example]]] = [
        lambda: finished(poisson(coarse(9)[0], 8), "poisson 9 8", COARSE_GRID, 9),
        lambda: finished(poisson(np.rint(2 * sample) / 2, 9), "poisson 10 9", COARSE_GRID, 10),
        lambda: finished(
            poisson(sample + rng.normal(0, rng.uniform(0.5, 2), sample.shape), 8), "noisy", GEOMETRY_NOISE
        ),
        lambda: finished(poisson(_trisoup(voxels, "r02", encoders), 8), "trisoup 3", LOST_DETAIL),
        lambda: finished(poisson(_trisoup(voxels, "r05", encoders), 8), "trisoup 2", LOST_DETAIL),
    ]
    yield from last[rng.integers(len(last))]()


def _read(path: Path) -> Surface:
    mesh = read_mesh(path)
    return build_surface(mesh.vertices, mesh.faces)


def _distorted(original: Original, rng: Generator, count: int) -> Iterator[Example]:
    surface, centre = original.surface, original.views.frame.centre
    for sigma in np.exp(spread(rng, np.log(1.5e-4), np.log(4e-3), count)):
        losses = {GEOMETRY_NOISE: transferred_loss("geometry_noise", sigma)}
        yield original.version(add_noise(surface, sigma, rng), f"noise {sigma}", losses)
    for bits in spread(rng, 5, 12.5, count + 1):
        rounded, losses = quantise(surface, bits), {COARSE_GRID: transferred_loss("position_bits", bits)}
        if rng.random() < 0.25:  # any turn hides the grid
            rounded = build_surface((rounded.vertices - centre) @ _SLIGHT_TURN + centre, rounded.faces)
        yield original.version(rounded, f"bits {bits}", losses)
    if rng.random() < 0.24:
        yield _with_floating_pieces(original, rng)


def _coarsened(original: Original, rng: Generator) -> Iterator[Example]:
    surface, faces = original.surface, len(original.surface.faces)
    for kept in np.exp(spread(rng, np.log(max(250 / faces, 0.015)), np.log(0.6), 4)):
        by_meshlab = faces < 50_000 and rng.random() < 0.5
        simple = decimate(surface, int(kept * faces)) if by_meshlab else simplify(surface, kept)
        # SJTU-H3D names the share that is kept, while a viewer sees only how many are left.
        losses = {FEW_FACES: transferred_loss("faces", len(simple.faces) * (STUDY_FACES / faces) ** 0.3)}
        yield original.version(simple, f"faces {kept}", losses)
        if rng.random() < 0.5:
            losses = losses | {COARSE_GRID: transferred_loss("position_bits", bits := rng.uniform(6.5, 11))}
            yield original.version(quantise(simple, bits), f"both {kept} {bits}", losses)
    if rng.random() < 0.5:
        melted = smooth(surface, steps := int(log_uniform(rng, 2, 40) * faces / 30_000 + 1), (0.5,))
        example = original.version(melted, f"smooth {steps}", {}, LOST_DETAIL)
    else:
        rippled = add_noise(surface, sigma := log_uniform(rng, 3e-4, 2e-3), rng, int(rng.integers(1, 10)))
        losses = {GEOMETRY_NOISE: transferred_loss("geometry_noise", sigma)}
        example = original.version(rippled, f"ripples {sigma}", losses)
    # Many clean objects are smooth or rippled, and at the full loss they would be taken for damaged ones.
    yield example._replace(losses={cause: loss / 2 for cause, loss in example.losses.items()})


def _with_floating_pieces(original: Original, rng: Generator) -> Example:
    surface, count, radius = original.surface, int(log_uniform(rng, 4, 200)), log_uniform(rng, 0.002, 0.015)
    ball, size = trimesh.creation.icosphere(rng.integers(2)), longest_side(surface.vertices)
    centres = rng.choice(surface.vertices, (count, 1)) + rng.normal(0, rng.uniform(0.05, 0.25) * size, (count, 1, 3))
    pieces = centres + radius * size * ball.vertices * rng.uniform(0.4, 1.4, (count, 1, 3))
    faces = ball.faces + len(surface.vertices) + len(ball.vertices) * np.arange(count)[:, None, None]
    whole = build_surface(np.vstack([surface.vertices, *pieces]), np.vstack([surface.faces, *faces]))
    losses = {FLOATING: min(0.12 * (100 * radius * count) ** 0.45, 1.3)}
    return Example(Shape(look_at(whole.vertices, whole.faces)).statistics, losses, original.number, f"floating {count}")


def _slender(surface: Surface) -> Surface:
    """On the grid, and squeezed to about the area of a standing person, since Poisson's time grows with the area."""
    vertices = (surface.vertices - surface.vertices.min(axis=0)) * GRID / longest_side(surface.vertices)
    squeeze = np.clip(1.3 * GRID**2 / build_surface(vertices, surface.faces).areas.sum(), 0.45, 1)
    return build_surface(vertices * np.where(np.arange(3) == vertices.max(axis=0).argmax(), 1, squeeze), surface.faces)


def _marched(cells: np.ndarray, step: float, blur: float) -> Surface | None:
    """Marching cubes on the filled voxels; None where the surface encloses nothing."""
    shell = np.zeros(cells.max(axis=0).astype(int) + 7, bool)
    shell[tuple(cells.astype(int).T + 3)] = True
    regions = ndimage.label(~shell)[0]
    filled = regions != regions[0, 0, 0]
    if filled.sum() < 1.5 * len(cells):
        return None
    field = ndimage.gaussian_filter(filled.astype(np.float32), blur, truncate=2.5)
    vertices, faces, *_ = marching_cubes(field, 0.5 if blur < 0.5 else 0.7)
    return build_surface((vertices - 3) * step, faces)


def _trisoup(voxels: np.ndarray, rate: str, encoders: Encoders) -> np.ndarray:
    study = load_study("mpeg")
    options = next(each.options for each in study.conditions if each.name == f"trisoup_predlift_{rate}")
    decoded = encoders.encoding("gpcc6", study.encoders["gpcc6"], options)(Cloud(voxels, np.zeros(voxels.shape, "u1")))
    return decoded.xyz[:: len(decoded) // 120_000 + 1]
