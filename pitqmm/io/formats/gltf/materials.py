"""The colours, textures and materials of glTF primitives. Factors and vertex colours are linear; textures are sRGB."""

import io
from dataclasses import replace

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import apply_table, build_factor_table, encode_srgb
from pitqmm.io.faults import quote
from pitqmm.io.formats.gltf.document import Document, Json, extension
from pitqmm.io.formats.gltf.geometry import Geometry
from pitqmm.io.images import decode_image
from pitqmm.io.part import AlphaMode, Material, Part, Sampler, TextureMap, Wrap
from pitqmm.io.references import UNAVAILABLE_FILE_ERRORS, MissingFileError
from pitqmm.io.textures import TextureImage, warn_of_missing_map

_WRAPS = {10497: Wrap.REPEAT, 33071: Wrap.CLAMP, 33648: Wrap.MIRROR}
_NEAREST = 9728
_IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif", "KHR_texture_basisu")


class Materials:
    """Each image is decoded once, however many materials, textures and image entries use it."""

    def __init__(self, document: Document, with_appearance: bool) -> None:
        self._document, self._with_appearance = document, with_appearance
        self._images: dict[int, TextureImage] = {}
        self._images_by_content: dict[bytes, TextureImage] = {}

    def apply_material(self, geometry: Geometry, index: int | None) -> Part:
        """The part of `geometry`, with its vertex colours and material `index`."""
        material = {} if index is None else self._document.json["materials"][index]
        if gloss := extension(material, "KHR_materials_pbrSpecularGlossiness"):
            factor, reference = gloss.get("diffuseFactor"), gloss.get("diffuseTexture")
        else:
            metal = material.get("pbrMetallicRoughness", {})
            factor, reference = metal.get("baseColorFactor"), metal.get("baseColorTexture")
        part = self._apply_layer(replace(geometry.part, rgb=geometry.vertices.rgb), geometry, factor, reference)
        is_unlit = "KHR_materials_unlit" in material.get("extensions", {})
        if not is_unlit:
            part = self._apply_emission(part, geometry, material)
        alpha_mode = AlphaMode.__members__.get(material.get("alphaMode", ""), AlphaMode.OPAQUE)
        if part.faces is None and (alpha_mode != AlphaMode.OPAQUE or geometry.vertices.has_splats):
            part.alpha = geometry.vertices.alpha
        if not self._with_appearance or part.faces is None:
            return part
        part.material = Material(
            alpha_mode=alpha_mode,
            alpha_cutoff=float(material.get("alphaCutoff", 0.5)),
            alpha_factor=float(factor[3]) if alpha_mode != AlphaMode.OPAQUE and factor and factor[3:] else 1.0,
            double_sided=bool(material.get("doubleSided")),
            unlit=is_unlit,
            flat_shaded=part.normals is None,
            normal_scale=float(material.get("normalTexture", {}).get("scale", 1)),
            occlusion_strength=float(material.get("occlusionTexture", {}).get("strength", 1)),
        )
        if alpha_mode != AlphaMode.OPAQUE:
            part.alpha = geometry.vertices.alpha
            part.alpha_map = None if part.unread else self._load_map(geometry, reference, "alpha")
        if not is_unlit:
            part.normal_map = self._load_map(geometry, material.get("normalTexture"), "rgb")
            part.occlusion_map = self._load_map(geometry, material.get("occlusionTexture"), "red")
        return part

    def _apply_emission(self, base: Part, geometry: Geometry, material: Json) -> Part:
        strength = extension(material, "KHR_materials_emissive_strength").get("emissiveStrength", 1)
        factor = np.multiply(material.get("emissiveFactor", [0, 0, 0]), strength)
        if not factor.any():
            return base
        emission = self._apply_layer(geometry.part, geometry, factor.tolist(), material.get("emissiveTexture"))
        if not base.has_colour:
            return replace(emission, unread=base.unread + emission.unread)
        if base.faces is None and base.rgb is not None and emission.rgb is not None:
            return replace(base, rgb=np.maximum(base.rgb, emission.rgb))
        return replace(base, emission=emission, unread=base.unread + emission.unread)

    def _apply_layer(self, part: Part, geometry: Geometry, factor: list[float] | None, reference: Json | None) -> Part:
        """`part` with the product of `factor`, the texture that `reference` names, and its vertex colours."""
        linear = np.array(factor[:3] if factor else [1, 1, 1], float)
        if reference and geometry.has_uv(reference):
            if part.faces is None:
                return replace(part, unread=("textures on points are not read; export it with vertex colours",))
            try:
                image, sampler = self._load_texture(reference)
            except UNAVAILABLE_FILE_ERRORS as error:
                return replace(part, unread=(str(error),))
            uv, table = geometry.get_corner_uv(reference), build_factor_table(linear)
            return replace(part, uv=uv, texture=image.rgb, texture_table=table, sampler=sampler, tinted=True)
        if part.rgb is not None:
            return replace(part, rgb=apply_table(part.rgb, build_factor_table(linear)))
        if factor is None:
            return replace(part)
        if part.faces is None:
            return replace(part, rgb=np.tile(encode_srgb(linear), (len(part.xyz), 1)))
        return replace(part, face_rgb=np.broadcast_to(encode_srgb(linear), (part.face_count, 3)))

    def _load_map(self, geometry: Geometry, reference: Json | None, channels: str) -> TextureMap | None:
        """The attribute `channels` of the `TextureImage` that `reference` names, if the primitive can show it."""
        if not (reference and geometry.has_uv(reference)):
            return None
        try:
            image, sampler = self._load_texture(reference)
        except MissingFileError as error:
            warn_of_missing_map(self._document.path, error)
            return None
        pixels = getattr(image, channels)
        return None if pixels is None else TextureMap(pixels, geometry.get_corner_uv(reference), sampler)

    def _load_texture(self, reference: Json) -> tuple[TextureImage, Sampler]:
        texture = self._document.json["textures"][reference["index"]]
        sampler = self._document.json["samplers"][texture["sampler"]] if "sampler" in texture else {}
        across, down = (_WRAPS.get(sampler.get(key, 0), Wrap.REPEAT) for key in ("wrapS", "wrapT"))
        return self._load_image(_find_source(texture)), Sampler(across, down, sampler.get("magFilter") == _NEAREST)

    def _load_image(self, index: int) -> TextureImage:
        if index not in self._images:
            entry = self._document.json["images"][index]
            uri = entry.get("uri")
            data = bytes(self._document.read_uri(uri, "texture") if uri else self._document.view(entry["bufferView"]))
            if data not in self._images_by_content:
                name = quote(uri) if uri and not uri.startswith("data:") else f"image {index}"
                self._images_by_content[data] = TextureImage(
                    decode_image(io.BytesIO(data), name, self._with_appearance)
                )
            self._images[index] = self._images_by_content[data]
        return self._images[index]


def _find_source(texture: Json) -> int:
    """The image of a texture. Its own `source` is the PNG or JPEG that stands in for those of extensions."""
    for entry in (texture, extension(texture, *_IMAGE_EXTENSIONS)):
        if "source" in entry:
            return entry["source"]
    if names := list(texture.get("extensions", {})):
        raise PitqmmError(f"a texture needs the glTF extension {quote(names[0])}; export it with PNG or JPEG textures")
    raise PitqmmError("a texture has no image; export it again with its textures")
