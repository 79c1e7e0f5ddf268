import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pitqmm.io.cloud import Cloud
from pitqmm.io.part import AlphaMode, Material, Part, TextureMap
from pitqmm.io.read import read_asset
from pitqmm.io.surface import ColouredSurface
from pitqmm.reference.calibration import load_calibration
from pitqmm.reference.pooling import IDENTICAL_SCORE
from pitqmm.reference.score import ReferenceScorer
from pitqmm.render.settings import RenderSettings
from tests.render.assets import RED, build_patterned_cloud, build_quad, build_sphere_mesh, compute_pattern

IDENTICAL = pytest.approx(IDENTICAL_SCORE, abs=0.005)


@pytest.fixture(autouse=True, scope="module")
def halve_resolution():
    """A quarter of the pixels keeps these tests quick."""
    calibration = load_calibration().model_copy(update={"render": RenderSettings(resolution=384)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pitqmm.reference.score.load_calibration", lambda: calibration)
        yield


def generate_noise_image(amplitude, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).standard_normal((256, 256, 3)), (1.5, 1.5, 0))
    return (128 + amplitude * noise / noise.std()).clip(0, 255).astype(np.uint8)


def build_textured_sphere(**fields):
    sphere = build_sphere_mesh(**fields)
    return replace(sphere, uv=sphere.xyz[sphere.faces][..., :2] / 2 + 0.5, texture=generate_noise_image(30))


def score_pair(original, version):
    return ReferenceScorer(original).score_version(version).score


def test_calibration_was_fitted_to_this_renderer():
    assert load_calibration().render == RenderSettings()


def test_reordered_and_unwelded_mesh_is_identical():
    sphere = build_textured_sphere()
    shuffled = sphere.select(np.random.default_rng(0).permutation(sphere.face_count))
    xyz = shuffled.xyz[shuffled.faces].reshape(-1, 3).astype(np.float32)
    assert score_pair([sphere], [replace(shuffled, xyz=xyz, faces=np.arange(len(xyz)).reshape(-1, 3))]) == IDENTICAL


def test_colour_storage_makes_no_difference():
    sphere = build_sphere_mesh()
    palette = np.uint8([[RED, (20, 180, 90)]])
    choices = (sphere.xyz[sphere.faces].mean(axis=1)[:, 0] > 0).astype(int)
    uv = np.broadcast_to((choices / 2 + 0.25)[:, None, None], (sphere.face_count, 3, 2))
    scorer = ReferenceScorer([replace(sphere, face_rgb=palette[0, choices])])
    assert scorer.score_version([replace(sphere, texture=palette, uv=uv)]).score == IDENTICAL
    xyz, rgb = sphere.xyz[sphere.faces].reshape(-1, 3), palette[0, choices].repeat(3, axis=0)
    assert scorer.score_version([Part(xyz, rgb, faces=np.arange(len(xyz)).reshape(-1, 3))]).score == IDENTICAL


def test_normals_count_only_if_both_formats_can_store_them():
    plain = build_sphere_mesh(2).select(np.arange(200))
    scorer = ReferenceScorer([replace(plain, normals=plain.xyz, material=Material(double_sided=False))])
    assert scorer.score_version([plain]).score == IDENTICAL
    assert scorer.score_version([replace(plain, material=Material(flat_shaded=True))]).score < 4.2


def test_invisible_shell_makes_no_difference():
    sphere = build_textured_sphere()
    shell = replace(sphere, xyz=1.1 * sphere.xyz, material=Material(AlphaMode.BLEND, alpha_factor=0.0))
    assert score_pair([sphere], [sphere, shell]) == IDENTICAL


def test_deleting_a_texture_or_a_normal_map_costs_a_point():
    sphere = build_textured_sphere(normals=build_sphere_mesh().xyz)
    normal_map = TextureMap(generate_noise_image(40, 1) | np.uint8([0, 0, 255]), sphere.uv)
    original = replace(sphere, normal_map=normal_map)
    scorer = ReferenceScorer([original])
    assert scorer.score_version([sphere]).score < IDENTICAL_SCORE - 1
    assert scorer.score_version([replace(original, texture=np.full((1, 1, 3), 128, np.uint8))]).score < 2


def test_uniform_change_of_colour_counts():
    red, blue = (
        build_sphere_mesh(face_rgb=np.tile(np.uint8(rgb), (1280, 1))) for rgb in ((200, 80, 80), (80, 100, 220))
    )
    assert score_pair([red], [blue]) < 2


def test_floor_does_not_outvote_the_object():
    sphere, floor = build_textured_sphere(), build_quad(-1, 6, (200, 200, 200))
    noisy = replace(sphere, xyz=sphere.xyz + np.random.default_rng(0).normal(0, 0.006, sphere.xyz.shape))
    alone = score_pair([sphere], [noisy])
    assert alone < 4
    assert score_pair([sphere, floor], [noisy, floor]) == pytest.approx(alone, abs=0.5)


@pytest.mark.parametrize("kind", ["geometry_noise", "colour_noise", "sparsity"])
def test_score_falls_along_a_ladder_of_clouds(kind):
    cloud, rng = build_patterned_cloud(60_000), np.random.default_rng(1)
    noise = rng.standard_normal(cloud.xyz.shape)
    distort = {
        "geometry_noise": lambda level: Cloud(cloud.xyz + 0.002 * level * noise, cloud.rgb),
        "colour_noise": lambda level: Cloud(cloud.xyz, (cloud.rgb + 5 * level * noise).clip(0, 255).astype(np.uint8)),
        "sparsity": lambda level: cloud.take(np.arange(len(cloud) // (1 + level))),
    }[kind]
    scorer = ReferenceScorer(cloud)
    scores = [scorer.score_version(distort(level)).score for level in (0, 1, 3, 9)]
    assert scores[0] == IDENTICAL_SCORE
    assert (np.diff(scores) < 0).all()
    assert 1 < scores[-1] < 2.5


def test_invisible_displacement_of_a_sparse_cloud_costs_nothing():
    cloud = build_patterned_cloud(3000)
    noise = np.random.default_rng(1).normal(0, 5e-5, cloud.xyz.shape)
    assert score_pair(cloud, Cloud(cloud.xyz + noise, cloud.rgb)) > 4.5


def test_cloud_against_mesh_improves_with_density():
    sphere = build_sphere_mesh(4)
    parts = [replace(sphere, rgb=compute_pattern(sphere.xyz))]
    scorer = ReferenceScorer(parts)
    sparse, dense = (scorer.score_version(ColouredSurface(parts).sample(count, 0)).score for count in (10**4, 10**6))
    assert sparse < 2
    assert dense > 3.5  # splats widen the silhouette by a pixel


def test_version_outside_the_frame_scores_about_one():
    cloud = build_patterned_cloud(20_000)
    assert score_pair(cloud, Cloud(cloud.xyz + 100, cloud.rgb)) < 1.3


@pytest.mark.parametrize("is_cloud", [False, True])
def test_small_glaring_fault_lowers_the_score_and_is_located(is_cloud):
    sphere = build_sphere_mesh(4)
    positions = build_patterned_cloud(60_000).xyz if is_cloud else sphere.xyz[sphere.faces].mean(axis=1)
    grey = np.full(positions.shape, 150, np.uint8)
    faulty = np.where(positions[:, 2:] < -0.98, np.uint8(RED), grey)  # 1% of the surface
    original, version = (
        Cloud(positions, rgb) if is_cloud else [replace(sphere, face_rgb=rgb)] for rgb in (grey, faulty)
    )
    result = ReferenceScorer(original).score_version(version)
    assert result.score < 4
    damage, (cloud, point_damage) = result.compute_damage(), result.build_heat_map()
    for heights, values in ((positions[:, 2], damage), (cloud.xyz[:, 2], point_damage)):
        assert values[heights < -0.99].mean() > 0.8
        assert values[heights > -0.8].max() < 0.05
    close_up = result.draw_pictures()[-1]
    assert close_up.caption == "The worst spot"
    redness = [np.subtract(*image.getpixel((320, 320))[:2]) for image in (close_up.original, close_up.version)]
    assert redness[0] == 0
    assert redness[1] > 60


@pytest.mark.parametrize(
    ("original", "version", "low", "high"),
    [
        ("appearance/clean", "compare/reordered", 4.595, 4.6),
        ("appearance/flat", "appearance/palette", 4.595, 4.6),
        ("compare/chair_webp1024", "compare/chair_notextures", 1, 2),
    ],
)
def test_score_of_reference_files(reference, original, version, low, high):
    assert low <= score_pair(*(read_asset(reference / f"faults/{name}.glb") for name in (original, version))) <= high


def test_score_needs_no_torch():
    code = "import sys, pitqmm.reference.score; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
