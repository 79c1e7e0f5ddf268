"""Evaluating a part's material at fragments: colour, alpha, shading normal and occlusion."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pitqmm.io.cloud import GREY
from pitqmm.io.colours import SRGB_TO_LINEAR, apply_table, encode_srgb
from pitqmm.io.part import AlphaMode, Part, TextureMap
from pitqmm.render.fragments import Fragments
from pitqmm.render.mipmaps import Mipmap

MIN_ALPHA = 0.02
"""A fragment with less is invisible."""


class Features(NamedTuple):
    """Properties that only some formats can store. Two assets are compared with those that both specify."""

    back_face_culling: bool = True
    vertex_normals: bool = True
    unlit_materials: bool = True

    @classmethod
    def detect(cls, parts: list[Part]) -> "Features":
        return cls(
            any(not part.material.double_sided for part in parts),
            any(part.normals is not None or part.material.flat_shaded for part in parts),
            any(part.material.unlit for part in parts),
        )

    def intersect(self, other: "Features") -> "Features":
        return Features(*map(min, self, other))


class MipmapCache:
    """One mipmap for each texture, however many parts share it. The parts must outlive it: keys are object ids."""

    def __init__(self) -> None:
        self._mipmaps: dict[Hashable, Mipmap] = {}

    def get_mipmap(self, key: Hashable, build_pixels: Callable[[], np.ndarray]) -> Mipmap:
        if key not in self._mipmaps:
            self._mipmaps[key] = Mipmap(build_pixels())
        return self._mipmaps[key]


class Shader:
    """The material of one placed part. `projected` is its (m, 3, 3) corners, as for `Mipmap.sample_texels`."""

    def __init__(self, part: Part, mipmaps: MipmapCache) -> None:
        self._part, self._mipmaps = part, mipmaps
        self._uv_sets: dict[int, np.ndarray] = {}

    @cached_property
    def corners(self) -> np.ndarray:
        """(m, 3, 3) float64."""
        return self._part.xyz[self._part.faces].astype(np.float64, copy=False)

    @cached_property
    def area_vectors(self) -> np.ndarray:
        """(m, 3) face normals of twice the faces' area."""
        return np.cross(self.corners[:, 1] - self.corners[:, 0], self.corners[:, 2] - self.corners[:, 0])

    def compute_alpha(self, fragments: Fragments, projected: np.ndarray | None) -> np.ndarray:
        """(k,) float32 opacity; 0 or 1 unless the material blends."""
        part, material = self._part, self._part.material
        alpha = np.ones(len(fragments.faces), np.float32)
        if material.alpha_mode == AlphaMode.OPAQUE:
            return alpha
        alpha *= material.alpha_factor
        if part.alpha is not None:
            alpha *= fragments.interpolate_values(self._corner_alpha)[:, 0] / 255
        if part.alpha_map is not None:
            alpha *= self._sample_map(part.alpha_map, fragments, projected)[:, 0] / 255
        return (alpha >= material.alpha_cutoff).astype(np.float32) if material.alpha_mode == AlphaMode.MASK else alpha

    def compute_colours(self, fragments: Fragments, projected: np.ndarray | None) -> np.ndarray:
        """(k, 3) uint8 sRGB."""
        part = self._part
        if part.texture is not None and part.uv is not None:
            colours = _round_levels(
                self._sample_texture(TextureMap(part.texture, part.uv, part.sampler), fragments, projected)
            )
            if part.texture_table is not None:
                colours = apply_table(colours, part.texture_table)
            if part.tinted and part.rgb is not None:
                tint = _round_levels(fragments.interpolate_values(self._corner_colours))
                colours = encode_srgb(SRGB_TO_LINEAR[colours] * SRGB_TO_LINEAR[tint])
        elif part.rgb is not None:
            colours = _round_levels(fragments.interpolate_values(self._corner_colours))
        elif part.face_rgb is not None:
            colours = part.face_rgb.take(fragments.faces, axis=0)
        else:
            colours = np.full((len(fragments.faces), 3), GREY, np.uint8)
        if self._emission_shader is not None:
            colours = np.maximum(colours, self._emission_shader.compute_colours(fragments, projected))
        return colours

    def compute_normals(self, fragments: Fragments, projected: np.ndarray, use_vertex_normals: bool) -> np.ndarray:
        """(k, 3) float32 unit normals of the faces' front sides, in the file's axes."""
        part = self._part
        if use_vertex_normals and part.normals is not None:
            normals = _normalise_vectors(fragments.interpolate_values(self._corner_normals))
        else:
            normals = self.face_normals.take(fragments.faces, axis=0)
        if part.normal_map is None:
            return normals
        local = self._sample_map(part.normal_map, fragments, projected) / 127.5 - 1
        tilt = np.einsum("ki,kij->kj", local[:, :2], self._tangent_frames.take(fragments.faces, axis=0))
        tilt -= normals * np.einsum("ki,ki->k", tilt, normals)[:, None]
        return _normalise_vectors(np.float32(part.material.normal_scale) * tilt + local[:, 2:].clip(0.01) * normals)

    def compute_occlusion(self, fragments: Fragments, projected: np.ndarray) -> np.ndarray:
        """(k,) float32, the fraction of the light that reaches the surface."""
        if self._part.occlusion_map is None:
            return np.ones(len(fragments.faces), np.float32)
        values = self._sample_map(self._part.occlusion_map, fragments, projected)[:, 0] / 255
        return (1 + self._part.material.occlusion_strength * (values - 1)).clip(0, 1)

    def _sample_texture(self, texture: TextureMap, fragments: Fragments, projected: np.ndarray | None) -> np.ndarray:
        """Where alpha shares the texels, they are filtered premultiplied, so that hidden colours do not bleed."""
        alpha_map, material = self._part.alpha_map, self._part.material
        if alpha_map is None or not self._has_texel_alpha:
            return self._sample_map(texture, fragments, projected)
        cutoff = material.alpha_cutoff if material.alpha_mode == AlphaMode.MASK else None

        def build_weights() -> np.ndarray:
            return alpha_map.pixels if cutoff is None else (alpha_map.pixels >= 255 * cutoff) * np.uint8(255)

        def build_premultiplied() -> np.ndarray:
            return (np.multiply(texture.pixels, build_weights(), dtype=np.uint16) // 255).astype(np.uint8)

        key, arguments = (id(alpha_map.pixels), cutoff), (self._get_uv(texture), texture.sampler, fragments, projected)
        weights = self._mipmaps.get_mipmap(key, build_weights).sample_texels(*arguments)
        colours = self._mipmaps.get_mipmap((id(texture.pixels), *key), build_premultiplied).sample_texels(*arguments)
        return np.minimum(colours * (255 / np.maximum(weights, 1e-3)), 255)

    def _sample_map(self, texture: TextureMap, fragments: Fragments, projected: np.ndarray | None) -> np.ndarray:
        mipmap = self._mipmaps.get_mipmap(id(texture.pixels), lambda: texture.pixels)
        return mipmap.sample_texels(self._get_uv(texture), texture.sampler, fragments, projected)

    def _get_uv(self, texture: TextureMap) -> np.ndarray:
        if id(texture.uv) not in self._uv_sets:
            self._uv_sets[id(texture.uv)] = np.ascontiguousarray(np.nan_to_num(texture.uv).clip(-1e6, 1e6), np.float32)
        return self._uv_sets[id(texture.uv)]

    @cached_property
    def _has_texel_alpha(self) -> bool:
        part = self._part
        assert part.alpha_map is not None and part.texture is not None and part.uv is not None
        return part.alpha_map.pixels.shape[:2] == part.texture.shape[:2] and np.array_equal(part.alpha_map.uv, part.uv)

    @cached_property
    def _emission_shader(self) -> "Shader | None":
        return None if self._part.emission is None else Shader(self._part.emission, self._mipmaps)

    @cached_property
    def _corner_colours(self) -> np.ndarray:
        assert self._part.rgb is not None
        return np.ascontiguousarray(self._part.rgb[self._part.faces], np.float32)

    @cached_property
    def _corner_alpha(self) -> np.ndarray:
        assert self._part.alpha is not None
        return np.ascontiguousarray(self._part.alpha[self._part.faces][..., None], np.float32)

    @cached_property
    def face_normals(self) -> np.ndarray:
        """(m, 3) float32 unit vectors."""
        return _normalise_vectors(self.area_vectors).astype(np.float32)

    @cached_property
    def _corner_normals(self) -> np.ndarray:
        """Invalid normals are replaced by the face's, and all are on the front side of the face."""
        normals = _normalise_vectors(np.asarray(self._part.get_corner_normals(), np.float32))
        normals = np.where(normals.any(axis=2, keepdims=True), normals, self.face_normals[:, None])
        normals[np.einsum("mci,mi->m", normals, self.face_normals) < 0] *= -1
        return np.ascontiguousarray(normals)

    @cached_property
    def _tangent_frames(self) -> np.ndarray:
        """(m, 2, 3) float32, the unit directions in which the normal map's u and v grow on each face."""
        assert self._part.normal_map is not None
        uv = self._get_uv(self._part.normal_map)
        (bu, bv), (cu, cv) = (uv[:, 1:] - uv[:, :1]).transpose(1, 2, 0)
        adjugates = np.array([[cv, -bv], [-cu, bu]]).transpose(2, 0, 1) * np.sign(bu * cv - bv * cu)[:, None, None]
        return _normalise_vectors(adjugates @ (self.corners[:, 1:] - self.corners[:, :1])).astype(np.float32)


def _round_levels(colours: np.ndarray) -> np.ndarray:
    return (colours + 0.5).astype(np.uint8)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors along the last axis; zero for those that are zero or not finite."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return np.divide(vectors, lengths, out=np.zeros_like(vectors), where=(lengths > 0) & (lengths < np.inf))
