"""A textured mesh that tests can damage."""

import numpy as np
import trimesh
from PIL import Image, ImageDraw

from pitqmm.io.part import Part


def painted_ball():
    """20,480 faces. The texture is overlapping discs of all sizes, which have about the statistics of a photograph."""
    rng, image = np.random.default_rng(0), Image.new("RGB", (2048, 2048), "gray")
    draw = ImageDraw.Draw(image)
    for radius in np.sort(np.minimum(4 / np.sqrt(rng.random(20_000)), 400))[::-1]:
        colour = rng.uniform(50, 180) + rng.normal(0, 12) * np.array([1, 0, -1]) + [25, 10, 0]
        draw.circle(tuple(rng.uniform(0, 2048, 2)), radius, tuple(colour.astype(int).tolist()))
    texture = np.asarray(image.resize((1024, 1024))) + rng.normal(0, 1.5, (1024, 1024, 1))
    ball = trimesh.creation.icosphere(5)
    corners = ball.vertices[ball.faces]
    # The two halves are projected onto the texture from opposite poles, and then stretched, as in any real atlas.
    uv = 0.5 + 0.45 * corners[..., :2] / (1 + np.abs(corners[..., 2:]))
    uv += 0.01 * np.sin(20 * uv[..., ::-1])
    return Part(np.array(ball.vertices), faces=np.array(ball.faces), uv=uv, texture=texture.clip(0, 255).astype("u1"))


def as_trimesh(part):
    visual = trimesh.visual.TextureVisuals(part.uv.reshape(-1, 2), image=Image.fromarray(part.texture))
    visual.material.diffuse = np.full(4, 255, np.uint8)
    corners = part.xyz[part.faces].reshape(-1, 3)
    return trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), visual=visual, process=False)
