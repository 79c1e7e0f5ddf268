"""Generated clouds and meshes for the renderer's and the reference score's tests."""

import numpy as np
import trimesh

from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.render.camera import Camera, Sphere

RED, BLUE = (200, 0, 0), (0, 0, 200)
QUAD_FACES = np.array([[0, 1, 2], [0, 2, 3]])
QUAD_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
QUAD_UV = QUAD_CORNERS[QUAD_FACES]


def sample_sphere(point_count, seed=0):
    xyz = np.random.default_rng(seed).standard_normal((point_count, 3))
    return xyz / np.linalg.norm(xyz, axis=1, keepdims=True)


def compute_pattern(xyz):
    return (128 + 90 * np.sin(np.asarray(xyz) @ [[9, 2, 0], [3, 11, 4], [0, 5, 13]])).astype(np.uint8)


def build_patterned_cloud(point_count):
    xyz = sample_sphere(point_count)
    return Cloud(xyz, compute_pattern(xyz))


def build_sphere_mesh(subdivisions=3, **fields):
    mesh = trimesh.creation.icosphere(subdivisions)
    return Part(np.array(mesh.vertices), faces=np.array(mesh.faces), **fields)


def build_quad(z=0.0, half_side=1.0, colour=None, **fields):
    """A square that faces +z. With a texture, it has `QUAD_UV`."""
    xyz = np.column_stack([(2 * QUAD_CORNERS - 1) * half_side, np.full(4, z)])
    face_rgb = None if colour is None else np.tile(np.uint8(colour), (2, 1))
    return Part(xyz, faces=QUAD_FACES, face_rgb=face_rgb, uv=QUAD_UV if "texture" in fields else None, **fields)


def build_front_camera(size=64):
    """Looks along -z at the square from -1 to 1."""
    return Camera(np.eye(3), Sphere((0.0, 0.0, 0.0), 3.0), (size / 2, size / 2), 2 / size, (size, size))
