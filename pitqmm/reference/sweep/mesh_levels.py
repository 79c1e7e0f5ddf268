"""The grid of settings for a mesh: levels of geometry by levels of texture."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from pitqmm.io.part import Part

ORIGINAL_TEXTURES = (-1, -1)
"""The grid coordinates of the texture level that keeps the images as they are."""
_TEXTURE_QUALITIES = (9, 7, 5, 3, 1)
_MIN_TEXTURE_SIDE = 128
_MAX_UV_BITS = 16


class GeometryLevel(NamedTuple):
    simplification_error: float
    """As a fraction of a mesh's size; 0 keeps every triangle."""
    position_bits: int
    uv_bits: int
    normal_bits: int

    @property
    def name(self) -> str:
        return "se{:g}_vp{}_vt{}_vn{}".format(*self)

    def list_arguments(self) -> list[str]:
        simplification = f"-si 0 -se {self.simplification_error}" if self.simplification_error else ""
        return f"{simplification} -vp {self.position_bits} -vt {self.uv_bits} -vn {self.normal_bits}".split()


class TextureLevel(NamedTuple):
    scale: float
    quality: int
    """gltfpack's, from 1 to 10."""

    @property
    def name(self) -> str:
        return f"ts{self.scale:g}_tq{self.quality}"

    def limit_for_class(self, texture_class: str) -> "TextureLevel":
        """The score does not see roughness, metalness and other such maps, so those are never reduced far."""
        return TextureLevel(max(self.scale, 0.5), max(self.quality, 6)) if texture_class == "attrib" else self


# Quantisation is tied to simplification, so that its error stays the smaller one: fewer triangles save more bytes.
_GEOMETRY_LEVELS = (
    GeometryLevel(0, 16, 16, 12),
    GeometryLevel(0.0001, 14, 12, 8),
    GeometryLevel(0.0004, 12, 11, 8),
    GeometryLevel(0.0007, 12, 11, 8),
    GeometryLevel(0.001, 11, 11, 7),
    GeometryLevel(0.0014, 11, 10, 7),
    GeometryLevel(0.002, 11, 10, 7),
    GeometryLevel(0.003, 10, 10, 6),
    GeometryLevel(0.006, 9, 9, 6),
)


def list_geometry_levels(parts: Sequence[Part]) -> list[GeometryLevel]:
    """Return the levels from fine to coarse. UV bits span the UVs' range, so a texture that repeats gets more."""
    ranges = [np.ptp(part.uv, axis=(0, 1)).max() for part in parts if part.uv is not None]
    extra_bits = round(math.log2(max([1, *filter(math.isfinite, ranges)])))
    return [level._replace(uv_bits=min(level.uv_bits + extra_bits, _MAX_UV_BITS)) for level in _GEOMETRY_LEVELS]


def list_texture_levels(max_side: int) -> dict[tuple[int, int], TextureLevel | None]:
    """Map (size index, quality index) to each level, for a model whose largest image has `max_side` pixels.

    Sizes are halved, so that they match the original's mipmaps. `max_side` is 0 for a model without images.
    """
    size_count = max((max_side // _MIN_TEXTURE_SIDE).bit_length(), 1) if max_side else 0
    pairs = product(range(size_count), enumerate(_TEXTURE_QUALITIES))
    levels = {(size, index): TextureLevel(0.5**size, quality) for size, (index, quality) in pairs}
    return {ORIGINAL_TEXTURES: None, **levels}
