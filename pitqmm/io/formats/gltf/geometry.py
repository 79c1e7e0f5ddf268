"""The vertices and faces of a glTF primitive, decoded once for all the nodes and materials that use them."""

import json
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile

import numpy as np

from pitqmm.io.colours import encode_srgb, from_harmonics, from_unit
from pitqmm.io.faults import damaged
from pitqmm.io.formats.gltf.document import DRACO, Document, Json, Primitive, extension
from pitqmm.io.part import Part, compute_cofactors
from pitqmm.io.polygons import as_indices, fans, unstrip

POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6
_SPLAT_COLOUR = "KHR_gaussian_splatting:SH_DEGREE_0_COEF_0"
_SPLAT_OPACITY = "KHR_gaussian_splatting:OPACITY"


class Vertices:
    """The attributes of a primitive. Primitives that differ only in their indices or material share them.

    Attributes:
        part: the positions and, `with_appearance`, the normals and tangents; skinned if there are `joints`.
    """

    def __init__(self, primitive: Primitive, joints: np.ndarray | None, with_appearance: bool) -> None:
        self.primitive = primitive
        self.part = Part(primitive["POSITION"].astype(np.float64))
        if with_appearance and "NORMAL" in primitive:
            self.part.normals = self.read_attribute("NORMAL", "normals").astype(np.float32)
            if "TANGENT" in primitive:
                self.part.tangents = self.read_attribute("TANGENT", "tangents").astype(np.float32)
        if joints is not None:
            self.part = _apply_skin(self.part, primitive, joints)

    def read_attribute(self, name: str, noun: str) -> np.ndarray:
        if len(values := self.primitive[name]) != len(self.part.xyz):
            raise damaged(f"a primitive has {len(self.part.xyz):,} positions, but {len(values):,} {noun}")
        return values

    @cached_property
    def rgb(self) -> np.ndarray | None:
        """(n, 3) uint8 sRGB."""
        if _SPLAT_COLOUR in self.primitive:
            return from_harmonics(self.read_attribute(_SPLAT_COLOUR, "colours"))
        return encode_srgb(self._read_linear_colours()[:, :3]) if "COLOR_0" in self.primitive else None

    @cached_property
    def alpha(self) -> np.ndarray | None:
        """(n,) uint8."""
        if _SPLAT_OPACITY in self.primitive:
            return from_unit(self.read_attribute(_SPLAT_OPACITY, "opacities")[:, 0].astype(np.float32))
        if "COLOR_0" not in self.primitive or (colours := self._read_linear_colours()).shape[1] < 4:
            return None
        return from_unit(colours[:, 3])

    @property
    def has_splats(self) -> bool:
        return _SPLAT_OPACITY in self.primitive or "KHR_gaussian_splatting" in self.primitive.extensions

    def _read_linear_colours(self) -> np.ndarray:
        colours = self.read_attribute("COLOR_0", "colours")
        if colours.dtype.kind == "f":
            return colours
        # Some exporters leave out that their integers are normalised.
        return colours / np.float32(65535 if colours.max(initial=0) > 255 else 255)


class Geometry:
    """The points or triangles that a primitive makes of its `vertices`.

    Attributes:
        part: `vertices.part` with the faces, and without colours.
        point_indices: of the vertices that a primitive of points shows, or None for all.
    """

    def __init__(self, vertices: Vertices, indices: np.ndarray | None, mode: int) -> None:
        self.vertices = vertices
        self._corner_uv: dict[str, np.ndarray] = {}
        vertex_count = len(vertices.part.xyz)
        indices = None if indices is None else as_indices(indices, vertex_count)
        self.point_indices = indices if mode == POINTS else None
        faces = None if mode == POINTS else _build_faces(np.arange(vertex_count) if indices is None else indices, mode)
        self.part = replace(vertices.part, faces=faces)

    @property
    def point_count(self) -> int:
        return len(self.part.xyz if self.point_indices is None else self.point_indices)

    def has_uv(self, reference: Json) -> bool:
        """Whether the primitive has the texture coordinates that the texture `reference` uses."""
        return _get_uv_attribute(reference) in self.vertices.primitive

    def get_corner_uv(self, reference: Json) -> np.ndarray:
        """(m, 3, 2) coordinates for the texture `reference`, transformed, with the origin at the bottom left."""
        name, transform = _get_uv_attribute(reference), extension(reference, "KHR_texture_transform")
        if (key := json.dumps([name, transform], sort_keys=True)) not in self._corner_uv:
            uv = self.vertices.primitive[name].astype(np.float32)
            if transform:
                cos, sin = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
                uv = (uv * transform.get("scale", [1, 1])) @ [[cos, -sin], [sin, cos]] + transform.get("offset", [0, 0])
            uv[:, 1] = 1 - uv[:, 1]
            self._corner_uv[key] = uv[self.part.faces]
        return self._corner_uv[key]


class GeometryCache:
    """Decodes each distinct combination of accessors once."""

    def __init__(self, document: Document, with_appearance: bool) -> None:
        self._document, self._with_appearance = document, with_appearance
        self._vertices: dict[str, Vertices] = {}
        self._geometries: dict[tuple[str, str | None, int], Geometry] = {}

    def load_geometry(self, entry: Json, weights: list[float], skin: int | None, joints: np.ndarray | None) -> Geometry:
        """The geometry of the primitive `entry` at the morph `weights`, moved by the `joints` of `skin`."""
        draco, mode = extension(entry, DRACO), entry.get("mode", TRIANGLES)
        accessors = self._document.json["accessors"]  # keys hold their definitions, since several may be equal
        attributes = {name: accessors[index] for name, index in entry["attributes"].items()}
        index_key = json.dumps(accessors[entry["indices"]]) if "indices" in entry else None
        vertex_key = json.dumps([attributes, entry.get("targets"), draco, weights, skin], sort_keys=True)
        if vertex_key not in self._vertices:
            primitive = Primitive(self._document, entry, weights)
            self._vertices[vertex_key] = Vertices(primitive, joints, self._with_appearance and mode != POINTS)
        vertices = self._vertices[vertex_key]
        if (key := (vertex_key, index_key, mode)) not in self._geometries:
            if draco:
                indices, mode = vertices.primitive.draco_indices, mode if mode == POINTS else TRIANGLES
            else:
                indices = self._document.accessor(entry["indices"])[:, 0] if "indices" in entry else None
            self._geometries[key] = Geometry(vertices, indices, mode)
        return self._geometries[key]


def _get_uv_attribute(reference: Json) -> str:
    return f"TEXCOORD_{extension(reference, 'KHR_texture_transform').get('texCoord', reference.get('texCoord', 0))}"


def _build_faces(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == STRIP:
        return unstrip(indices, np.array([len(indices)]))
    if mode == FAN:
        return indices[fans(np.array([len(indices)]))[0]]
    return indices.reshape(-1, 3)


def _apply_skin(part: Part, primitive: Primitive, joints: np.ndarray) -> Part:
    blend = np.zeros((len(part.xyz), 4, 4))
    for index in takewhile(lambda index: f"JOINTS_{index}" in primitive, count()):
        for joint, weight in zip(primitive[f"JOINTS_{index}"].T, primitive[f"WEIGHTS_{index}"].T, strict=True):
            blend += joints[joint] * weight[:, None, None]
    linear = blend[:, :3, :3]
    skinned = Part((np.einsum("nij,nj->ni", linear, part.xyz) + blend[:, :3, 3]) / blend[:, 3, 3:])
    if part.normals is not None:
        skinned.normals = _transform_directions(compute_cofactors(linear), part.normals)
    if part.tangents is not None:
        skinned.tangents = np.hstack([_transform_directions(linear, part.tangents[:, :3]), part.tangents[:, 3:]])
    return skinned


def _transform_directions(matrices: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(n, 3) float32 unit vectors from (n, 3, 3) `matrices` times (n, 3) `directions`."""
    transformed = np.einsum("nij,nj->ni", matrices, directions)
    return (transformed / np.linalg.norm(transformed, axis=1, keepdims=True).clip(1e-300)).astype(np.float32)
