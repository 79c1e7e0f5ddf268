"""What a reader is asked for, and what it returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

Columns = str | Sequence[str] | None
"""The names of a table's first columns, as in "index,x,y,z,r,g,b". Columns with other names are not read."""


class Wanted(NamedTuple):
    """What the caller will use besides positions and faces. A reader may skip the rest.

    `columns` is for tables without a header; formats that name their own fields ignore it. `appearance` asks for
    all else that a viewer draws on a mesh: its normals and tangents, its maps, its alpha and its `Material`.
    """

    colour: bool = True
    normals: bool = False
    columns: Columns = None
    appearance: bool = False


class Wrap(IntEnum):
    """What a texture shows beyond its edges."""

    REPEAT = 0
    CLAMP = 1
    MIRROR = 2


class Sampler(NamedTuple):
    """How a texture is looked up: bilinearly, unless `nearest`."""

    across: Wrap = Wrap.REPEAT
    down: Wrap = Wrap.REPEAT
    nearest: bool = False


class AlphaMode(IntEnum):
    """How alpha is used: not at all, compared with `Material.alpha_cutoff`, or to blend with what lies behind."""

    OPAQUE = 0
    MASK = 1
    BLEND = 2


@dataclass(frozen=True)
class Material:
    """The scalar properties of a surface, as glTF defines them. Formats without a front side are `double_sided`."""

    alpha_mode: AlphaMode = AlphaMode.OPAQUE
    alpha_cutoff: float = 0.5
    alpha_factor: float = 1.0
    double_sided: bool = True
    unlit: bool = False
    normal_scale: float = 1.0
    occlusion_strength: float = 1.0
    flat_shaded: bool = False
    """Whether the format requires face normals here, as glTF does for a primitive without normals."""


class TextureMap(NamedTuple):
    """A texture besides the base colour's. `pixels` is (height, width, channels) uint8, and `uv` is as `Part.uv`."""

    pixels: np.ndarray
    uv: np.ndarray
    sampler: Sampler = Sampler()


@dataclass
class Part:
    """Points, or triangles of one material, in the coordinates of the whole file, unless it has `instances`.

    Colours are sRGB. Parts share their arrays, so none may be modified in place.

    Attributes:
        xyz: (n, 3) numbers, which need not be finite.
        rgb: (n, 3) uint8.
        normals: (n, 3) float, or (k, 3) with `normal_indices`; not necessarily of unit length.
        faces: (m, 3) indices into `xyz`.
        face_rgb: (m, 3) uint8; `rgb` takes precedence.
        uv: (m, 3, 2) float for the corners of the faces; (0, 0) is the bottom left of `texture`.
        texture: (height, width, 3) uint8, set together with `uv`; it takes precedence over the other colours.
        tinted: whether `rgb` multiplies `texture` in linear light, where there are both.
        emission: the same faces in the colours that they give off. In each channel, the brighter of the two shows.
        unread: what belongs to it but could not be read, each as a message with its remedy.
        texture_table: (256, 3) uint8, the colour shown for each level of each channel of `texture`. It holds the
            material's factor, so that materials share one texture.
        normal_indices: (m, 3) indices into `normals`, where `faces` does not index them.
        tangents: (n, 4) float. The bitangent, `cross(normal, tangent[:3]) * tangent[3]`, points up in the texture.
        alpha: (n,) uint8. The opacity of splats. On a mesh, it multiplies `alpha_map` and `material.alpha_factor`.
        normal_map: 3 channels, in tangent space with green pointing up.
        occlusion_map, alpha_map: 1 channel.
        instances: (k, 4, 4) transforms to the file's coordinates, for a mesh with too many copies to expand.
    """

    xyz: np.ndarray
    rgb: np.ndarray | None = None
    normals: np.ndarray | None = None
    faces: np.ndarray | None = None
    face_rgb: np.ndarray | None = None
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None
    sampler: Sampler = field(default_factory=Sampler)
    tinted: bool = False
    emission: "Part | None" = None
    unread: tuple[str, ...] = ()
    texture_table: np.ndarray | None = None
    normal_indices: np.ndarray | None = None
    tangents: np.ndarray | None = None
    alpha: np.ndarray | None = None
    normal_map: TextureMap | None = None
    occlusion_map: TextureMap | None = None
    alpha_map: TextureMap | None = None
    material: Material = Material()
    instances: np.ndarray | None = None

    @property
    def face_count(self) -> int:
        return 0 if self.faces is None else len(self.faces)

    @property
    def instance_count(self) -> int:
        return 1 if self.instances is None else len(self.instances)

    @property
    def has_colour(self) -> bool:
        return not (self.rgb is None and self.face_rgb is None and self.texture is None)

    def get_corner_normals(self) -> np.ndarray | None:
        """(m, 3, 3) normals at the corners of the faces, or None if the file has none."""
        if self.normals is None:
            return None
        return self.normals[self.faces if self.normal_indices is None else self.normal_indices]

    def select(self, chosen: np.ndarray) -> "Part":
        """Some of the faces, over the same array of vertices."""
        return replace(
            self._index_corners(chosen),
            face_rgb=_index(self.face_rgb, chosen),
            emission=self.emission and self.emission.select(chosen),
        )

    def select_points(self, indices: np.ndarray) -> "Part":
        """Some of the points of a cloud."""
        rgb, normals, alpha = (
            None if array is None else array.take(indices, axis=0) for array in (self.rgb, self.normals, self.alpha)
        )
        return replace(self, xyz=self.xyz.take(indices, axis=0), rgb=rgb, normals=normals, alpha=alpha)

    def flipped(self) -> "Part":
        """With the corners of each face in reverse order."""
        return replace(self._index_corners(np.s_[:, ::-1]), emission=self.emission and self.emission.flipped())

    def apply_transform(self, transform: np.ndarray, vertices: "Part | None" = None) -> "Part":
        """The part under a (4, 4) affine `transform`. A reflection keeps its faces pointing outwards.

        `vertices` is the result for another part with the same vertices, whose arrays are then shared.
        """
        is_reflection = bool(np.linalg.det(transform[:3, :3]) < 0)
        vertices = vertices or self._transform_vertices(transform, -1 if is_reflection else 1)
        part = replace(self, xyz=vertices.xyz, normals=vertices.normals, tangents=vertices.tangents, instances=None)
        return part.flipped() if is_reflection else part

    def iterate_instances(self) -> Iterator["Part"]:
        """Each copy of the part in the file's coordinates, computed on demand."""
        return iter([self]) if self.instances is None else map(self.apply_transform, self.instances)

    def _transform_vertices(self, transform: np.ndarray, handedness: int) -> "Part":
        linear = transform[:3, :3]
        vertices = Part(np.einsum("ij,nj->ni", linear, self.xyz) + transform[:3, 3])
        unit_linear = (linear / (np.abs(linear).max() or 1)).astype(np.float32)  # directions stay near unit length
        if self.normals is not None:
            vertices.normals = self.normals @ (handedness * compute_cofactors(unit_linear).T)
        if self.tangents is not None:
            vertices.tangents = np.hstack([self.tangents[:, :3] @ unit_linear.T, handedness * self.tangents[:, 3:]])
        return vertices

    def _index_corners(self, index: np.ndarray | tuple[slice, ...]) -> "Part":
        """The part with `index` applied to each (m, 3, ...) array."""
        normal_map, occlusion_map, alpha_map = (
            texture_map and texture_map._replace(uv=texture_map.uv[index])
            for texture_map in (self.normal_map, self.occlusion_map, self.alpha_map)
        )
        return replace(
            self,
            faces=_index(self.faces, index),
            uv=_index(self.uv, index),
            normal_indices=_index(self.normal_indices, index),
            normal_map=normal_map,
            occlusion_map=occlusion_map,
            alpha_map=alpha_map,
        )


def compute_cofactors(matrices: np.ndarray) -> np.ndarray:
    """The cofactor matrices of (..., 3, 3) linear maps. They transform area vectors, also where a map is singular."""
    return np.cross(matrices[..., [1, 2, 0], :], matrices[..., [2, 0, 1], :])


def _index(array: np.ndarray | None, index: np.ndarray | tuple[slice, ...]) -> np.ndarray | None:
    return None if array is None else array[index]
