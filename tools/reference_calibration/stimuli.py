"""The calibration stimuli: clean models under the conditions of the cloud and mesh studies."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.data.synth.bank import distort
from pitqmm.data.synth.conditions import Condition, study_conditions
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.data.synth.variants import Variant
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.io.read import Asset, read_source
from pitqmm.io.surface import ColouredSurface

CLOUD_CONTENTS: dict[str, tuple[int, int | None]] = {
    "people/valid_black_f_1_milit.glb": (0, None),
    "heritage/ancestor_figure_sawos.glb": (0, 900_000),
    "nature/food_sushi.glb": (1, None),
    "products/gso_car_carrier_train.glb": (0, 1_000_000),
    "people/valid_hispanic_m_1_util.glb": (1, None),
    "heritage/limestone_statue_of_herakles.glb": (0, None),
}
"""Slender models, which have about a million points on a 10-bit grid at most, each with its `Variant.number`, and with
the count of its random samples, which leave pinholes, or None for a watertight cloud."""

MESH_CONTENTS = (
    "people/valid_asian_m_2_busi.glb",
    "people/valid_black_m_2_casual.glb",
    "people/valid_white_f_2_busi.glb",
    "heritage/perseus_with_head_of_medusa.glb",
    "heritage/arch_keystone_470788.glb",
    "heritage/limestone_figure_of_a_woman.glb",
    "products/nike_pegasus_shoe.glb",
)
"""Models like SJTU-H3D's: about 40,000 faces, and textures of about 2,048 pixels."""

ENCODER_CONTENTS = {"gpcc4": ((0, 2, 4), (1, 3, 5)), "vpcc": ((0,), (2,))}
"""For the slow encoders: the indices of the contents that get the even conditions, and those that get the odd ones."""


class Stimulus(NamedTuple):
    content: str
    condition: str
    load_original: Callable[[], Asset]
    """Returns the same object for all stimuli of a content."""
    build_version: Callable[[], Asset]


def list_cloud_conditions() -> list[Condition]:
    """Every condition of the shipped studies, named `{study}_{condition}`."""
    return [
        condition
        for study in SHIPPED
        for condition in study_conditions(study, {rated.kind for rated in load_study(study).conditions}, True)
    ]


def apply_cloud_condition(cloud: Cloud, condition: Condition, encoders: Encoders) -> Cloud:
    """`cloud` lies on a 10-bit grid."""
    for step in condition.steps:
        cloud = distort(cloud, step, True, [zlib.crc32(step.kind.encode())])
    return encoders.encoding(*condition.codec)(cloud) if condition.codec else cloud


def apply_mesh_condition(parts: list[Part], condition: str) -> list[Part]:
    """`condition` is `{kind}={strength}`, with a kind of `tools.mesh_starter.conditions`."""
    from tools.mesh_starter.conditions import CONDITIONS  # imports PyMeshLab

    kind, strength = condition.split("=")
    return CONDITIONS[kind](parts, float(strength), np.random.default_rng(0))


def load_mesh(path: Path) -> list[Part]:
    surface = read_source(path)
    assert isinstance(surface, ColouredSurface)
    return surface.parts


def iterate_cloud_stimuli(models_directory: Path, encoders: Encoders) -> Iterator[Stimulus]:
    """Conditions whose encoder is not in `encoders` are skipped."""

    def build_version(load_original: Callable[[], Cloud], condition: Condition) -> Cloud:
        return apply_cloud_condition(load_original(), condition, encoders)

    for content_index, (name, (number, point_count)) in enumerate(CLOUD_CONTENTS.items()):
        variant = Variant(
            models_directory / name, number, point_count or 1, 0, grid="some" if point_count else "watertight"
        )
        load_original = cache(variant.make)
        for index, condition in enumerate(list_cloud_conditions()):
            encoder = condition.codec.name if condition.codec else None
            if encoder and encoder not in encoders.commands:
                continue
            if encoder in ENCODER_CONTENTS and content_index not in ENCODER_CONTENTS[encoder][index % 2]:
                continue
            yield Stimulus(
                f"cloud_{Path(name).stem}",
                condition.name,
                load_original,
                partial(build_version, load_original, condition),
            )


def iterate_mesh_stimuli(models_directory: Path, conditions: list[str]) -> Iterator[Stimulus]:
    def build_version(load_original: Callable[[], list[Part]], condition: str) -> list[Part]:
        return apply_mesh_condition(load_original(), condition)

    for name in MESH_CONTENTS:
        load_original = cache(partial(load_mesh, models_directory / name))
        for condition in conditions:
            yield Stimulus(
                f"mesh_{Path(name).stem}", condition, load_original, partial(build_version, load_original, condition)
            )
