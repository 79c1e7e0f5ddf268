from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pitqmm import PitqmmError
from pitqmm.cloud.normalise import normalise
from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.render import CAMERAS, DISTANCE, FOCAL_LENGTH, VIEW_NAMES, choose_windows, render
from tests.tiny import blob


def draw(xyz, rgb, renderer="numba", **recipe):
    with ThreadPoolExecutor(2) as pool:
        return render(xyz, rgb, Recipe(**recipe), pool, renderer).astype(int)


def share_alike(ours, theirs):
    return (np.abs(ours - theirs).max(axis=-1) <= 1).mean()


@pytest.mark.parametrize(("size", "radius"), [(512, 0.003), (128, 0.03)])
def test_matches_pytorch3d(reference, size, radius):
    cloud = np.load(reference / "golden/render/cloud.npz")
    views = draw(cloud["xyz"], cloud["rgb"], view_size=size, point_radius=radius)
    for name, view in zip(VIEW_NAMES, views, strict=True):
        assert share_alike(view, np.asarray(Image.open(reference / f"golden/render/{size}-{name}.png"))) >= 0.999


@given(st.integers(0, 1000), st.integers(1, 400))
def test_matches_the_definition(seed, count):
    cloud, size, radius = blob(count, seed), 32, 0.1
    xyz = normalise(np.round(cloud.xyz * 4))  # a coarse grid has many equal depths
    centres = (np.arange(size) + 0.5) * 2 / size - 1
    for camera, view in zip(CAMERAS, draw(xyz, cloud.rgb, view_size=size, point_radius=radius), strict=True):
        right, up, towards = camera @ xyz.T
        image, light, hits = np.zeros((size, size, 3)), np.ones((size, size)), np.zeros((size, size))
        for i in np.argsort(np.float32(DISTANCE) - towards, kind="stable"):
            x, y = np.array([right[i], -up[i]]) * FOCAL_LENGTH / (DISTANCE - towards[i])
            alpha = np.maximum(0, 1 - ((centres - x) ** 2 + (centres[:, None] - y) ** 2) / radius**2) * (hits < 10)
            image += (alpha * light)[..., None] * cloud.rgb[i]
            light, hits = light * (1 - alpha), hits + (alpha > 0)
        assert share_alike(view, image.round()) >= 0.999


def test_a_mosaic_holds_well_covered_crops_of_the_whole_views():
    cloud, sizes = blob(100_000), {"view_size": 256, "point_radius": 0.006}
    xyz = normalise(cloud.xyz)
    whole, [mosaic] = draw(xyz, cloud.rgb, **sizes), draw(xyz, cloud.rgb, crop=64, **sizes)
    for number, (view, top, left, size) in enumerate(choose_windows(xyz, Recipe(crop=64, **sizes))):
        crop = mosaic[number // 2 * size :, number % 2 * size :][:size, :size]
        assert share_alike(crop, whole[view, top : top + size, left : left + size]) >= 0.999
        assert crop.any(axis=-1).mean() > 0.9


@pytest.mark.skipif(not find_spec("pytorch3d"), reason="PyTorch3D is not installed")
def test_the_pytorch3d_renderer_draws_the_same():
    cloud, sizes = blob(500), {"view_size": 32, "point_radius": 0.1}
    xyz = normalise(cloud.xyz)
    assert share_alike(draw(xyz, cloud.rgb, renderer="pytorch3d", **sizes), draw(xyz, cloud.rgb, **sizes)) >= 0.999


@pytest.mark.skipif(bool(find_spec("pytorch3d")), reason="PyTorch3D is installed")
def test_a_missing_pytorch3d_is_named():
    with pytest.raises(PitqmmError, match="needs PyTorch3D"):
        draw(normalise(blob().xyz), blob().rgb, renderer="pytorch3d")
