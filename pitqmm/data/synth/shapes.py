"""Procedural textured meshes, so that the demo and the tests need no data."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from pitqmm.common.files import written_aside

_ROW_COUNT, _COLUMN_COUNT = 96, 192
_TEXTURE_SIZE = 1024


def write_shapes(directory: Path, shape_count: int) -> list[Path]:
    """Write `shape_count` deterministic GLB files to `directory`, skipping those that exist, and return their paths."""
    paths = [directory / f"shape{index + 1:02d}.glb" for index in range(shape_count)]
    for index, path in enumerate(paths):
        if not path.exists():
            with written_aside(path) as temporary_path:
                _generate_shape(np.random.default_rng(index)).export(temporary_path, file_type="glb")
    return paths


def _generate_shape(rng: np.random.Generator) -> trimesh.Trimesh:
    """Return an anisotropically scaled superellipsoid with a sinusoidal displacement."""
    v, u = np.mgrid[0 : 1 : _ROW_COUNT * 1j, 0 : 1 : _COLUMN_COUNT * 1j].reshape(2, -1)
    ring_radius = np.sin(np.pi * v)
    directions = np.stack(
        [ring_radius * np.cos(2 * np.pi * u), np.cos(np.pi * v), ring_radius * np.sin(2 * np.pi * u)], axis=1
    )
    displacement = np.sin(directions @ rng.normal(0, 3, (3, 6)) + rng.uniform(0, 6, 6)).mean(axis=1)
    radii = (1 + rng.uniform(0, 0.4) * displacement) / np.linalg.norm(directions, rng.uniform(1.8, 6), axis=1)
    corner = np.arange(_ROW_COUNT * _COLUMN_COUNT).reshape(_ROW_COUNT, _COLUMN_COUNT)[:-1, :-1].reshape(-1, 1, 1)
    faces = (corner + np.array([[0, 1, _COLUMN_COUNT], [1, _COLUMN_COUNT + 1, _COLUMN_COUNT]])).reshape(-1, 3)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=_generate_texture(rng))
    visual = trimesh.visual.TextureVisuals(np.stack([u, v], axis=1), material)
    vertices = directions * radii[:, None] * rng.permutation([1, *rng.uniform(0.3, 0.8, 2)])
    return trimesh.Trimesh(vertices, faces, visual=visual, process=False)


def _generate_texture(rng: np.random.Generator) -> Image.Image:
    """Return regions of four colours, modulated by multi-scale noise."""

    def generate_noise(cell_count: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cell_count, cell_count), np.float32))
        return np.asarray(coarse.resize((_TEXTURE_SIZE, _TEXTURE_SIZE), Image.Resampling.BICUBIC))

    base_colours = rng.uniform(30, 230, (4, 3))[np.digitize(generate_noise(int(rng.integers(4, 24))), [-0.6, 0.2, 0.9])]
    brightness = 1 + rng.uniform(0.02, 0.1) * (generate_noise(16) + generate_noise(64) + generate_noise(256) / 2)
    return Image.fromarray((base_colours * brightness[..., None]).clip(0, 255).astype(np.uint8))
