"""Captioned clouds for stage 1, in PointLLM's Cap3D format. A caption is computed from the cloud's shape and colour."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pitqmm.cloud.normalise import normalise
from pitqmm.io.cloud import Cloud

POINTS = 8192
_QUESTIONS = ("What is this?", "Describe this object briefly.", "What does this point cloud show?")
_COLOURS = {
    "black": (25, 25, 25),
    "grey": (128, 128, 128),
    "white": (225, 225, 225),
    "red": (185, 45, 40),
    "orange": (220, 125, 45),
    "yellow": (205, 185, 60),
    "brown": (120, 80, 50),
    "green": (70, 145, 70),
    "blue": (50, 90, 175),
    "purple": (135, 70, 155),
}


def captioned_cloud(
    cloud: Cloud, content: str, object_id: str, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, Any]]:
    """(8192, 6) float32 points of a coloured cloud, turned at random, and their record."""
    assert cloud.rgb is not None
    chosen = rng.choice(len(cloud), POINTS, replace=len(cloud) < POINTS)
    xyz, rgb = normalise(Rotation.random(rng=rng).apply(cloud.xyz[chosen].astype(float))), cloud.rgb[chosen]
    turns = [
        ("human", f"<point>\n{rng.choice(_QUESTIONS)}"),
        ("gpt", f"A {_shape(xyz)} object, mostly {_colour(rgb)}."),
    ]
    record = {
        "object_id": object_id,
        "content": content,
        "conversation_type": "simple_description",
        "conversations": [{"from": speaker, "value": text} for speaker, text in turns],
    }
    return np.hstack([xyz, rgb / 255]).astype(np.float32), record


def _shape(xyz: np.ndarray) -> str:
    short, middle, long = np.linalg.svd(xyz, compute_uv=False)[::-1]
    return "long" if middle < 0.55 * long else "flat" if short < 0.55 * middle else "compact"


def _colour(rgb: np.ndarray) -> str:
    nearest = np.square(rgb[:, None] - np.array(list(_COLOURS.values()))).sum(axis=2).argmin(axis=1)
    return list(_COLOURS)[np.bincount(nearest).argmax()]
