"""Stored colours as 8-bit ones.

The type of a field says little about its range: 16-bit fields often hold 8-bit values, and floats run to 1 or to 255.
So the range is taken from the values.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import GREY

_OVERSHOOT = 0.1  # interpolated and learnt colours stray a little past 0 and 1
_DARKEST_16_BIT = 4096  # below it, 10 or 12 bits, or one stray value, are likelier than a nearly black cloud
_HARMONIC = 0.5 / np.sqrt(np.pi)
_LEVELS = np.arange(256) / 255

SRGB_TO_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4).astype(np.float32)
"""(256,) the linear light, from 0 to 1, of each sRGB level."""


def eight_bit(values: np.ndarray, xyz: np.ndarray | None = None) -> np.ndarray:
    """(n, 3) uint8. Points of `xyz` that are not finite will be dropped, so their colours may be anything."""
    if values.dtype.itemsize == 1 or not len(values):
        return values.astype(np.uint8, copy=False)
    if xyz is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
        values = np.where(np.isfinite(xyz).all(axis=1, keepdims=True), values, 0)
    low, high = values.min(), values.max()
    if np.isnan(low):
        raise PitqmmError("some of its points lack their colour; fill those in, or export it without colours")
    if not (low >= -_OVERSHOOT and high <= 65535):
        raise PitqmmError(f"its colours run from {low:g} to {high:g}; save them from 0 to 1, 255 or 65535")
    if 256 <= high < _DARKEST_16_BIT and ((values % 256 != 0) & (values % 257 != 0)).any():
        raise PitqmmError(f"its colours reach {high:g}, which leaves their scale in doubt; save them from 0 to 255")
    if high >= 256:
        return (values.astype(np.uint16, copy=False) >> 8).astype(np.uint8)  # undoes both x 256 and x 257
    if values.dtype.kind != "f":
        return values.astype(np.uint8)
    return _rounded(values * (255 if high <= 1 + _OVERSHOOT else 1))


def partly_grey(values: np.ndarray, coloured: np.ndarray, xyz: np.ndarray | None = None) -> np.ndarray:
    """As `eight_bit`, where `values` are only for the rows that are `coloured`. The others are grey."""
    rgb = np.full((len(coloured), 3), GREY, np.uint8)
    rgb[coloured] = eight_bit(values, None if xyz is None else xyz[coloured])
    return rgb


def from_unit(values: np.ndarray) -> np.ndarray:
    """uint8 from floats that their format defines to run from 0 to 1."""
    return _rounded(np.nan_to_num(values).clip(0, 1) * 255)


def encode_srgb(linear: ArrayLike) -> np.ndarray:
    """uint8 sRGB levels from linear light. Values are clipped to the range from 0 to 1, and NaN is black."""
    scaled = np.fmin(np.fmax(linear, 0, dtype=np.float32), 1) * 65535 + 0.5
    return _build_srgb_table()[scaled.astype(np.uint16)]


@cache
def _build_srgb_table() -> np.ndarray:
    """(65536,) uint8, indexed by 16-bit linear light."""
    linear = np.arange(65536) / 65535
    return _rounded(255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055))


def build_factor_table(factor: ArrayLike) -> np.ndarray | None:
    """The `Part.texture_table` that multiplies by a (3,) `factor` in linear light; None if that changes nothing."""
    return None if np.all(np.equal(factor, 1)) else encode_srgb(SRGB_TO_LINEAR[:, None] * np.asarray(factor))


def apply_table(rgb: np.ndarray, table: np.ndarray | None) -> np.ndarray:
    """(..., 3) uint8 colours looked up in a (256, 3) `table`, if there is one."""
    return rgb if table is None else table[rgb, np.arange(3)]


def from_harmonics(coefficients: np.ndarray) -> np.ndarray:
    """(n, 3) uint8 from the constant terms of Gaussian splats' spherical harmonics."""
    clipped = coefficients.clip(-2, 2)
    if np.isnan(clipped.min(initial=0)):
        np.nan_to_num(clipped, copy=False)
    levels = clipped * _HARMONIC
    levels += 0.5
    levels *= 255
    return _rounded(levels)


def from_packed(words: np.ndarray) -> np.ndarray:
    """(n, 3) uint8 from (n,) values that are 0xAARRGGBB: as numbers or, as PCL has it, in the bits of a float32."""
    if words.dtype.itemsize > 4 or (words.dtype.kind == "f" and _are_24_bit_numbers(words)):
        with np.errstate(invalid="ignore"):
            numbers = words.astype(np.int64)
            words = np.where(numbers == words, numbers.astype(np.uint32), words.astype(np.float32).view(np.uint32))
    return np.ascontiguousarray(words.view(np.uint32).astype("<u4").view(np.uint8).reshape(-1, 4)[:, 2::-1])


def _are_24_bit_numbers(values: np.ndarray) -> bool:
    """Whether floats are colours by their value. The bits of one with an alpha of 0 or 255 are never such a number.

    The sample files of PCL itself have an alpha of 0x4A, which puts all their colours between 2^22 and 2^23.
    """
    first = values[:64][~np.isnan(values[:64])]  # the first few settle it for most files
    if (first > np.floor(first)).any() or (first < 0).any():
        return False
    numbers = values[~np.isnan(values)]
    if not (numbers.any() and numbers.min() >= 0 and numbers.max() < 1 << 24 and (numbers == np.floor(numbers)).all()):
        return False
    return not (numbers.min() >= 1 << 22 and numbers.max() < 1 << 23)


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)
