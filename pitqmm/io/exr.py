"""OpenEXR textures, as Meshroom writes them. Run this isolated: the library prints to stdout on a damaged file."""

import io
from typing import BinaryIO

import numpy as np
import OpenEXR

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import encode_srgb, from_unit
from pitqmm.io.faults import damaged, decoding, quote
from pitqmm.io.images import MAX_SIDE, STRIP_PIXELS, DecodedImage, build_size_error


def decode_exr(data: bytes, name: str, with_alpha: bool, is_colour: bool) -> DecodedImage:
    """The arguments are those of `decode_image`."""
    with decoding(f"texture {name}"):
        return _decode_window(io.BytesIO(data), name, with_alpha, is_colour)


def _decode_window(source: BinaryIO, name: str, with_alpha: bool, is_colour: bool) -> DecodedImage:
    """The display window of the first part. Values are clipped to the range from 0 to 1, without tone mapping."""
    headers = [part.header for part in OpenEXR.File(source, header_only=True).parts]
    (data_low, data_high), (low, high) = (np.array(headers[0][key], int) for key in ("dataWindow", "displayWindow"))
    stored_count = sum(np.prod(np.ptp(np.array(header["dataWindow"], float), axis=0) + 1) for header in headers)
    if max(stored_count, np.prod(high - low + 1.0)) > MAX_SIDE**2:
        raise build_size_error(name)
    source.seek(0)
    file = OpenEXR.File(source, separate_channels=True)
    if not file.parts:
        raise damaged(f"the pixels of its texture {name} can't be decoded")
    channels = {key.upper(): channel.pixels for key, channel in file.channels().items()}
    keys = "RGB" if channels.keys() >= set("RGB") else "YYY"
    if keys[0] not in channels or "RY" in channels:
        raise PitqmmError(f"its texture {name} has the channels {quote(' '.join(channels))}; save it with R, G and B")
    is_linear = is_colour and str(headers[0].get("AliceVision:ColorSpace")).lower() != "srgb"  # Meshroom's tag
    width, height = high - low + 1
    rgb = np.zeros((height, width, 3), np.uint8)
    alpha = np.zeros((height, width, 1), np.uint8) if with_alpha and "A" in channels else None
    (left, top), (right, bottom) = np.maximum(low, data_low), np.minimum(high, data_high) + 1
    row_count = STRIP_PIXELS // width + 1
    for start in range(top, bottom if left < right else top, row_count):
        stop = min(start + row_count, bottom)
        stored, shown = (np.s_[start - y : stop - y, left - x : right - x] for x, y in (data_low, low))
        for index, key in enumerate(keys):
            values = channels[key][stored].astype(np.float32)
            rgb[shown][..., index] = encode_srgb(values) if is_linear else from_unit(values)
        if alpha is not None:
            alpha[shown][..., 0] = from_unit(channels["A"][stored].astype(np.float32))
    return DecodedImage(rgb, alpha)
