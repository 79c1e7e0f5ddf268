"""The texture files of OBJ and PLY meshes."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pitqmm.io.faults import decoding, quote
from pitqmm.io.images import DecodedImage, decode_image
from pitqmm.io.part import Part
from pitqmm.io.references import UNAVAILABLE_FILE_ERRORS, find_reference

_TILE_TOKEN = re.compile(r"<udim>|<uvtile>", re.IGNORECASE)

log = logging.getLogger(__name__)

type Tile = tuple[int, int]


class TextureImage:
    """A decoded image. Its single channels are extracted once, so that all materials share them."""

    def __init__(self, image: DecodedImage) -> None:
        self.rgb, self.alpha = image

    @cached_property
    def red(self) -> np.ndarray:
        """(height, width, 1) uint8."""
        return np.ascontiguousarray(self.rgb[..., :1])


class TextureFiles:
    """The images that one mesh refers to. Each is decoded once."""

    def __init__(self, mesh_path: Path, with_alpha: bool = False) -> None:
        self.mesh_path, self._with_alpha = mesh_path, with_alpha
        self._images: dict[tuple[Path, bool], TextureImage] = {}

    def load_image(
        self, name: str, directory: Path | None = None, tile: Tile = (0, 0), is_colour: bool = True
    ) -> TextureImage:
        """The image `name`, in which <UDIM> or <UVTILE> stands for `tile`. Raises as `find_reference` does."""
        u, v = tile
        labels = {"<udim>": str(1001 + u + 10 * v), "<uvtile>": f"u{u + 1}_v{v + 1}"}
        name = _TILE_TOKEN.sub(lambda token: labels[token[0].lower()], name)
        file = find_reference(self.mesh_path, name, "texture", directory).resolve()
        if (key := (file, is_colour)) not in self._images:
            with decoding(f"texture {quote(name)}"), file.open("rb") as stream:
                self._images[key] = TextureImage(decode_image(stream, quote(name), self._with_alpha, is_colour))
        return self._images[key]

    def apply_texture(self, part: Part, name: str, directory: Path | None = None, tile: Tile = (0, 0)) -> Part:
        """`part`, which has `uv`, with the base colour texture `name`, or with the reason why it is unread."""
        try:
            return replace(part, texture=self.load_image(name, directory, tile).rgb)
        except UNAVAILABLE_FILE_ERRORS as error:
            return replace(part, uv=None, unread=(*part.unread, str(error)))


def split_by_tile(part: Part, names: Sequence[str]) -> Iterator[tuple[Part, Tile | None]]:
    """Split `part`, which has `uv`, into the faces of each image that `names` stand for.

    Faces whose `uv` is NaN come with the tile None, and without `uv`. If a name has <UDIM> or <UVTILE>, each unit
    square of `uv` is a tile, and its `uv` are relative to it.
    """
    assert part.uv is not None
    mapped = np.isfinite(part.uv).all(axis=(1, 2))
    if not mapped.all():
        yield replace(part.select(~mapped), uv=None), None
        part = part.select(mapped)
    assert part.uv is not None
    if not any(map(_TILE_TOKEN.search, names)):
        if part.face_count:
            yield part, (0, 0)
        return
    tiles, tile_indices = np.unique(np.floor(part.uv.mean(axis=1)).astype(int), axis=0, return_inverse=True)
    for index, (u, v) in enumerate(tiles.tolist()):
        selected = tile_indices.ravel() == index
        yield replace(part.select(selected), uv=part.uv[selected] - (u, v)), (u, v)


def warn_of_missing_map(mesh_path: Path, error: Exception) -> None:
    """Viewers draw a mesh without a missing normal, occlusion or opacity map, and so it is read without."""
    log.warning(f"warning: {mesh_path}: {error}; it is drawn without that map")
