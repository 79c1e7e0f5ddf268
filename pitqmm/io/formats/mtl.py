"""The MTL material libraries of Wavefront OBJ meshes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import OutOfScopeError
from pitqmm.io.colours import eight_bit
from pitqmm.io.faults import decoding, quote
from pitqmm.io.part import AlphaMode, Material, Part, Sampler, TextureMap, Wrap
from pitqmm.io.references import UNAVAILABLE_FILE_ERRORS, MissingFileError, find_reference
from pitqmm.io.textures import TextureFiles, TextureImage, Tile, split_by_tile, warn_of_missing_map

_BRIGHTEST = 5  # up to this, a colour is an overbright one from 0 to 1, and not a black one from 0 to 255
_OPTION = re.compile(
    r"-(?:(s|o|t|mm)((?:\s+[-+]?[.\d]+(?:e[-+]?\d+)?(?=\s)){1,3})"
    r"|(blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(\S+))\s+",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_MAP_ROLES = {
    "map_kd": "colour",
    "map_d": "alpha",
    **dict.fromkeys(("norm", "map_kn"), "normal"),
    **dict.fromkeys(("bump", "map_bump"), "bump"),
    "map_ao": "occlusion",
}

type Materials = dict[str, "MtlMaterial"]


@dataclass
class MapStatement:
    """A statement such as `map_Kd`: a file `name` relative to `library`, and the `options` before it."""

    library: Path
    name: str
    options: dict[str, list[str]]

    @property
    def sampler(self) -> Sampler:
        wrap = Wrap.CLAMP if self.options.get("clamp") == ["on"] else Wrap.REPEAT
        return Sampler(wrap, wrap)

    def parse_option(self, option: str, *defaults: float) -> np.ndarray:
        given = self.options.get(option, [])[: len(defaults)]
        with decoding(f"material library {quote(self.library.name)}"):
            return np.array([*given, *defaults[len(given) :]], float)

    def transform_uv(self, uv: np.ndarray) -> np.ndarray:
        if self.options.keys().isdisjoint("so"):
            return uv
        return uv * self.parse_option("s", 1, 1) + self.parse_option("o", 0, 0)

    def build_table(self) -> np.ndarray | None:
        """The `Part.texture_table` of the `-mm` option."""
        base, gain = self.parse_option("mm", 0, 1)
        if (base, gain) == (0, 1):
            return None
        return np.rint(np.arange(256)[:, None] * gain * np.ones(3) + 255 * base).clip(0, 255).astype(np.uint8)


@dataclass
class MtlMaterial:
    """`rgb` is (3,) uint8, `scalars` holds `d` and `tr`, and the keys of `maps` are the values of `_MAP_ROLES`."""

    rgb: np.ndarray | None = None
    scalars: dict[str, float] = field(default_factory=dict)
    maps: dict[str, MapStatement] = field(default_factory=dict)

    @property
    def opacity(self) -> float:
        """`d`, or else 1 - `Tr`. MeshLab and others write `Tr 1` for an opaque material."""
        return float(np.clip(self.scalars.get("d", (1 - self.scalars.get("tr", 0)) or 1), 0, 1))

    def apply(self, part: Part, files: TextureFiles, with_appearance: bool) -> Iterator[Part]:
        """`part`, which has `uv`, in this material: one part for each texture tile."""
        assert part.uv is not None
        if self.rgb is not None:
            part = replace(part, face_rgb=np.tile(self.rgb, (part.face_count, 1)))
        if with_appearance and self.opacity < 1:
            part = replace(part, material=Material(AlphaMode.BLEND, alpha_factor=self.opacity))
        maps = {role: statement for role, statement in self.maps.items() if with_appearance or role == "colour"}
        if not maps:
            yield replace(part, uv=None)
            return
        for piece, tile in split_by_tile(part, [statement.name for statement in maps.values()]):
            yield piece if tile is None else _apply_maps(piece, maps, files, tile)


def _apply_maps(part: Part, maps: dict[str, MapStatement], files: TextureFiles, tile: Tile) -> Part:
    assert part.uv is not None
    tile_uv, part = part.uv, replace(part, uv=None)
    for role, statement in maps.items():
        # A tiled map is relative to the tile; any other keeps the mesh's own coordinates.
        uv = statement.transform_uv(tile_uv if "<" in statement.name or tile == (0, 0) else tile_uv + tile)
        if role == "colour":
            part = replace(part, uv=uv, sampler=statement.sampler, texture_table=statement.build_table())
            part = files.apply_texture(part, statement.name, statement.library.parent, tile)
            continue
        try:
            image = files.load_image(statement.name, statement.library.parent, tile, is_colour=role == "alpha")
        except MissingFileError as error:
            warn_of_missing_map(files.mesh_path, error)
            continue
        except OutOfScopeError as error:
            part.unread += (str(error),)
            continue
        if role == "alpha":
            part.alpha_map = TextureMap(image.red if image.alpha is None else image.alpha, uv, statement.sampler)
            part.material = replace(part.material, alpha_mode=AlphaMode.BLEND)
        elif role == "occlusion":
            part.occlusion_map = TextureMap(image.red, uv, statement.sampler)
        elif role == "normal" or ("normal" not in maps and _is_normal_map(image)):
            part.normal_map = TextureMap(image.rgb, uv, statement.sampler)
            part.material = replace(part.material, normal_scale=float(statement.parse_option("bm", 1)[0]))
    return part


def _is_normal_map(image: TextureImage) -> bool:
    """Whether a bump map is the blue image of tangent-space normals that Blender writes, and not a height map."""
    red, green, blue = image.rgb[:: len(image.rgb) // 64 + 1].mean(axis=(0, 1))
    return bool(blue > 1.25 * max(red, green))


def read_materials(mesh_path: Path, statements: list[str]) -> tuple[Materials, tuple[str, ...]]:
    """The materials in the libraries that `mtllib` statements name, and a message for each unavailable library."""
    materials: Materials = {}
    unread = []
    for statement in dict.fromkeys(statements):
        for name in re.split(r"(?i)(?<=\.mtl)\s+", statement):  # names may hold spaces
            try:
                materials |= _read_library(find_reference(mesh_path, name, "material library"))
            except UNAVAILABLE_FILE_ERRORS as error:
                unread.append(str(error))
    return materials, tuple(unread)


def read_implicit_library(
    mesh_path: Path, used_names: Collection[str], has_uv: bool
) -> tuple[Materials, tuple[str, ...]]:
    """As `read_materials`, for a mesh with `usemtl` statements but no `mtllib`: the library with the mesh's name.

    Without one, a mesh that `has_uv` has lost its textures, and is reported as unread.
    """
    if not used_names:
        return {}, ()
    for name in (f"{mesh_path.stem}.mtl", f"{mesh_path.name}.mtl"):
        try:
            return _read_library(find_reference(mesh_path, name, "material library")), ()
        except MissingFileError:
            continue
        except OutOfScopeError as error:
            return {}, (str(error),)
    message = (
        f"it uses the material {quote(min(used_names))}, but has no mtllib statement; "
        f"add one, or put the library beside it as {quote(mesh_path.stem + '.mtl')}"
    )
    return {}, (message,) if has_uv else ()


def _read_library(library: Path) -> Materials:
    materials, material = {}, MtlMaterial()
    with decoding(f"material library {quote(library.name)}"):
        for line in library.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            keyword, argument = (*line.strip().split(None, 1), "", "")[:2]
            match keyword := keyword.lower():
                case "newmtl":
                    material = materials[argument] = MtlMaterial()
                case "kd" if argument.startswith(("spectral", "xyz")):
                    raise PitqmmError(
                        f"{quote(library.name)} has the colour {quote(argument)}; export it with RGB colours"
                    )
                case "kd":
                    values = np.array(argument.partition("#")[0].split(), float)
                    values = values.clip(max=1) if values.max() < _BRIGHTEST else values
                    material.rgb = eight_bit(np.resize(values, (1, 3)))[0]
                case "d" | "tr" if number := _NUMBER.search(argument.replace(",", ".")):
                    material.scalars[keyword] = float(number[0])
                case _ if keyword in _MAP_ROLES and (statement := _parse_map(library, argument)).name:
                    material.maps[_MAP_ROLES[keyword]] = statement
    return materials


def _parse_map(library: Path, argument: str) -> MapStatement:
    options = {}
    while option := _OPTION.match(argument):
        options[(option[1] or option[3]).lower()] = (option[2] or option[4]).lower().split()
        argument = argument[option.end() :]
    return MapStatement(library, re.sub(r"\s+#\s.*|\s+-bm\s+\S+$", "", argument), options)
