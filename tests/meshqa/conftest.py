import numpy as np
import pytest
import trimesh

from meshqa.learned.distortions import add_noise
from meshqa.learned.synthetic import pebble
from meshqa.surface import build_surface


@pytest.fixture(scope="session")
def stone():
    """A closed, irregular surface of 1,280 faces."""
    return pebble(0, subdivisions=4)


@pytest.fixture(scope="session")
def lump():
    """A smooth solid of 20,480 faces, made without random numbers."""
    sphere = trimesh.creation.icosphere(5)
    points = np.array(sphere.vertices)
    points += 0.005 * np.sin(900 * points[:, [1, 2, 0]] + [1, 2, 3])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    radii = 1 + 0.1 * np.sin(3 * points + 1).sum(axis=1) + 0.02 * np.sin(14 * points + 2).prod(axis=1)
    return build_surface(points * radii[:, None], sphere.faces)


@pytest.fixture(scope="session")
def save():
    def save(path, mesh):
        path.parent.mkdir(parents=True, exist_ok=True)
        trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path)
        return path

    return save


@pytest.fixture(scope="session")
def rated(tmp_path_factory, save):
    """A folder with four strengths of noise on three objects, and the (file, object, strength) of each mesh."""
    folder, rows = tmp_path_factory.mktemp("rated"), []
    for seed, name in enumerate(("arma", "dinosaur", "bimba")):
        clean = pebble(seed, subdivisions=4)
        for level in range(4):
            rows.append((f"{name}_models/{name}-Noise{level}.ply", name, level))
            save(folder / rows[-1][0], add_noise(clean, 0.002 * level, np.random.default_rng(level)))
    return folder, rows
