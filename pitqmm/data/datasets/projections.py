"""Matching the names of rated clouds to their pre-rendered projections."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import walk
from pitqmm.io.read import SUFFIXES
from pitqmm.ratings.contents import folded

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")

_PathKey = tuple[str, ...]


def normalise_cloud_name(name: str) -> str:
    """Copies of a dataset differ in case, in `ULB Unicorn` or `ULB_Unicorn`, and in WPC's `_rounded`."""
    return name.lower().replace(" ", "_").removesuffix(".ply").removesuffix("_rounded")


def find_projections(names: Sequence[str], directory: Path) -> list[tuple[Path, ...]]:
    """For each cloud name, the image `NAME.png` or the images in `NAME/` below `directory`; empty if there are none.

    A name and a path match if one ends with the other, and an exact match takes precedence.
    """
    images_by_source: dict[Path, list[Path]] = defaultdict(list)
    for path in walk(directory):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images_by_source[path].append(path)
            if path.parent != directory:
                images_by_source[path.parent].append(path)
    sources_by_stem: dict[str, list[tuple[_PathKey, Path]]] = defaultdict(list)
    for source in images_by_source:
        key = _make_path_key(source.relative_to(directory).as_posix())
        sources_by_stem[key[-1]].append((key, source))

    projections, name_by_image = [], dict[Path, str]()
    for name in names:
        key = _make_path_key(name)
        matches = _select_matches(key, sources_by_stem[key[-1]])
        distinct = {tuple(images_by_source[source]): source for source in matches}
        if len(distinct) > 1:
            first, second, *_ = distinct.values()
            raise PitqmmError(f"the projections of '{name}' are ambiguous: {first} and {second} both match; remove one")
        images = next(iter(distinct), ())
        if images and (other_name := name_by_image.setdefault(images[0], name)) != name:
            raise PitqmmError(
                f"{images[0]}: matches both '{other_name}' and '{name}'; "
                "put each cloud's projections in the subdirectory that its name has"
            )
        projections.append(images)
    return projections


def _make_path_key(relative_path: str) -> _PathKey:
    """The normalised parts of a path. `bag.ply`, `bag.png` and `bag.ply.png` have the same key."""
    path = PurePosixPath(folded(relative_path))
    for suffixes in (IMAGE_SUFFIXES, SUFFIXES):
        if path.suffix in suffixes:
            path = path.with_suffix("")
    return tuple(map(normalise_cloud_name, path.parts))


def _select_matches(key: _PathKey, candidates: Sequence[tuple[_PathKey, Path]]) -> list[Path]:
    """A directory that holds a matching image groups the clouds of a content, and is no match itself."""
    parents = {source.parent for _, source in candidates}
    candidates = [(other, source) for other, source in candidates if source not in parents]
    exact = [source for other, source in candidates if other == key]
    return exact or [source for other, source in candidates if other[-len(key) :] == key[-len(other) :]]
