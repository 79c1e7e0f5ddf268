"""More clean shapes than the sources give: turned and stretched copies, dense ones with fine relief, and solids."""

import numpy as np
import trimesh
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from meshqa.learned.distortions import longest_side
from meshqa.learned.synthetic import pebble
from meshqa.learned.vertex.roughness import Roughness
from meshqa.surface import Surface, build_surface
from pitqmm.io.surface import ColouredSurface
from tools.mesh_starter.examples import log_uniform
from tools.mesh_starter.meshlab import subdivide


def turned(surface: Surface, rng: Generator) -> Surface:
    stretched = surface.vertices * np.exp(rng.normal(0, 0.2, 3))
    return build_surface(stretched @ Rotation.random(rng=rng).as_matrix(), surface.faces)


def embossed(surface: Surface, source: ColouredSurface, rng: Generator) -> Surface:
    """A dense copy, with the detail of its texture as relief. Studio scans have such detail, and the sources don't."""
    dense = subdivide(surface, 1 if len(surface.faces) > 15_000 else 2)
    if (cloud := source.sample(300_000, 0)).rgb is None:
        return dense
    brightness = cloud.rgb.mean(axis=1)[KDTree(cloud.xyz, balanced_tree=False).query(dense.vertices, eps=1)[1]]
    rough = Roughness(dense)
    height = rough.blurred(brightness, 1) - rough.blurred(brightness, int(rng.integers(4, 30)))
    height *= log_uniform(rng, 5e-5, 4e-4) * longest_side(dense.vertices) / max(height.std(), 3)
    return build_surface(dense.vertices + height[:, None] * rough.normals, dense.faces)


def solid(rng: Generator) -> Surface:
    """A torus, a ball, a pebble, a turned part, or a few boxes and cylinders, as a CAD program would tessellate it."""
    sections, kind = int(log_uniform(rng, 20, 200)), rng.integers(7)
    if kind == 0:
        mesh = trimesh.creation.torus(1, rng.uniform(0.08, 0.6), 2 * sections, sections)
    elif kind == 1:
        ball = trimesh.creation.icosphere(rng.integers(3, 7))
        mesh = ball if rng.random() < 0.5 else trimesh.creation.uv_sphere(count=[sections, sections])
    elif kind == 2:
        return pebble(int(rng.integers(100, 10**6)), 6)
    elif kind <= 4:
        heights = np.sort(rng.uniform(0, rng.uniform(0.3, 4), steps := rng.integers(2, 9)))
        radii = rng.uniform(0.2, 1, steps)
        if kind == 3:
            heights, radii = np.repeat(heights, 2)[1:-1], np.repeat(radii, 2)[:-2]
        outline = [(0, heights[0]), *zip(radii, heights, strict=True), (0, heights[-1])]
        mesh = trimesh.creation.revolve(np.array(outline), sections=sections)
    else:
        parts = [trimesh.creation.box(rng.uniform(0.1, 1.5, 3)) for _ in range(rng.integers(1, 6))]
        parts += [trimesh.creation.cylinder(r, h, sections) for r, h in rng.uniform(0.1, 1, (rng.integers(3), 2))]
        mesh = trimesh.util.concatenate([part.apply_translation(rng.uniform(-0.3, 0.3, 3)) for part in parts])
    return build_surface(mesh.vertices, mesh.faces)
