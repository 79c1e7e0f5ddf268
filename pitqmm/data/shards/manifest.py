"""The JSON files beside the tars."""

from pathlib import Path
from typing import Literal, NamedTuple

from pitqmm.cloud.recipe import Recipe, Renderer
from pitqmm.common.settings import Settings
from pitqmm.data.dataset import Description

MANIFEST = "manifest.json"
CAPTIONS = "captions"
"""The subfolder for the captioned clouds that come with a synthetic set."""


class Packing(Settings):
    """All that decides a sample's bytes, apart from its source."""

    dataset: str
    recipe: Recipe
    renderer: Renderer | Literal["external"] = "numba"
    """`numba` and `pytorch3d` draw the same images, so this is no part of the recipe. `external` views were
    pre-rendered, and keep their own size: the recipe's `view_size` and `point_radius` don't describe them."""
    draws: int
    """Draw `d` holds the local patches of seed `d`."""


class Entry(NamedTuple):
    """A sample's labels, and the bytes of the tar that hold it."""

    name: str
    content: str
    distortion: str
    mos: float | None
    octant: int | None
    offset: int
    size: int
    crc32: int
    views_crc32: int
    """Of the images alone, so that shards with other patches share their image features."""


class Index(Settings):
    """`shard-NNNNN.json`. It is written after its tar, and so marks the shard as finished."""

    format_version: Literal[1] = 1
    packing: Packing
    sources: str
    """A hash of the samples' labels, and of their files' sizes and modification times."""
    size: int
    entries: tuple[Entry, ...]


class Listed(Settings):
    file: str
    samples: int
    size: int
    digest: str
    """A hash of the index's entries."""


class Manifest(Settings):
    """It is written last, and so marks the set as finished."""

    format_version: Literal[1] = 1
    packing: Packing
    description: Description
    shards: tuple[Listed, ...]


def tar_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05d}.tar"


def index_path(tar: Path) -> Path:
    return tar.with_suffix(".json")
