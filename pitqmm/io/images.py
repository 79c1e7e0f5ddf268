"""Decoding texture images to 8-bit arrays: OpenEXR and KTX2 through the `textures` extra, all others with Pillow."""

from typing import BinaryIO, NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.extras import require_extra
from pitqmm.io.faults import decoding
from pitqmm.io.isolated import call_isolated

MAX_SIDE = 16384
STRIP_PIXELS = 1 << 22
_EXR_SIGNATURE = b"\x76\x2f\x31\x01"
_KTX2_SIGNATURE = b"\xabKTX 20\xbb"


class DecodedImage(NamedTuple):
    """`rgb` is (height, width, 3) uint8, top row first. `alpha` is (height, width, 1) uint8, or None."""

    rgb: np.ndarray
    alpha: np.ndarray | None = None


def decode_image(source: BinaryIO, name: str, with_alpha: bool = False, is_colour: bool = True) -> DecodedImage:
    """Decode an image file. Its alpha channel is kept only `with_alpha`. `name` is for messages.

    If `is_colour`, linear floating-point values are encoded as sRGB; otherwise they are data, such as normals.
    """
    signature = source.read(len(_KTX2_SIGNATURE))
    source.seek(0)
    with decoding(f"texture {name}"):
        if signature.startswith(_EXR_SIGNATURE):
            _require_decoder("OpenEXR", "OpenEXR", name)
            data = source.read()
            return call_isolated("pitqmm.io.exr", "decode_exr", (data, name, with_alpha, is_colour), len(data))
        if signature == _KTX2_SIGNATURE:
            return _decode_ktx2(source, name, with_alpha)
        return _decode_with_pillow(source, name, with_alpha)


def _require_decoder(module: str, format_name: str, name: str) -> None:
    try:
        require_extra(module, "textures")
    except PitqmmError as error:
        raise PitqmmError(f"its texture {name} is in {format_name} format; {error}") from None


def build_size_error(name: str) -> PitqmmError:
    return PitqmmError(f"its texture {name} is too large; reduce it to {MAX_SIDE:,} pixels a side")


def _decode_ktx2(source: BinaryIO, name: str, with_alpha: bool) -> DecodedImage:
    """The largest mip level of an ETC1S or UASTC texture, through Binomial's Basis Universal transcoder.

    Khronos's own binding, pyktx, has no wheel for Linux or for this Python, and builds only against an installed SDK.
    """
    _require_decoder("opengl_basisu", "KTX2", name)
    import opengl_basisu as basisu

    try:
        texture = basisu.open(source.read())
        if texture.width * texture.height > MAX_SIDE**2:
            raise build_size_error(name)
        pixels = texture.transcode(basisu.Target.RGBA8).data
    except basisu.UnsupportedError as error:
        raise PitqmmError(f"its texture {name} is not supported ({error}); save it as ETC1S, UASTC or PNG") from None
    alpha = np.ascontiguousarray(pixels[..., 3:]) if with_alpha and texture.has_alpha else None
    return DecodedImage(np.ascontiguousarray(pixels[..., :3]), alpha)


def _decode_with_pillow(source: BinaryIO, name: str, with_alpha: bool) -> DecodedImage:
    """The image is converted in strips, since a copy of the largest takes a gigabyte."""
    from PIL import Image, UnidentifiedImageError

    # Pillow's guard against decompression bombs refuses the textures of ordinary photogrammetry, and is global.
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_SIDE**2)
    try:
        image = Image.open(source)
    except UnidentifiedImageError:
        raise PitqmmError(f"its texture {name} is in no known image format; save it as PNG or JPEG") from None
    except Image.DecompressionBombError:
        raise build_size_error(name) from None
    with image:
        rgb, row_count = np.empty((image.height, image.width, 3), np.uint8), STRIP_PIXELS // image.width + 1
        is_16_bit = image.mode.startswith("I;16")
        has_alpha = image.has_transparency_data and not is_16_bit
        alpha = np.empty((image.height, image.width, 1), np.uint8) if with_alpha and has_alpha else None
        for top in range(0, image.height, row_count):
            rows = slice(top, min(top + row_count, image.height))
            strip = image.crop((0, top, image.width, rows.stop))
            if is_16_bit:  # Pillow's conversion would clip these to white
                rgb[rows] = np.asarray(strip)[..., None] >> 8
                continue
            pixels = np.asarray(strip.convert("RGBA" if has_alpha else "RGB"))
            rgb[rows] = pixels[..., :3]
            if alpha is not None:
                alpha[rows] = pixels[..., 3:]
        return DecodedImage(rgb, alpha)
