"""A private copy of a glTF model for an encoder to read: decompressed, and with images in a chosen format.

Every file that the model refers to is read here, within its scope, so the encoder opens none of the user's files.
"""

import copy
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from pitqmm.io.formats.gltf.document import DRACO, MESHOPT, Document, Json, Primitive, extension
from pitqmm.io.images import decode_image

_WEBP = "EXT_texture_webp"
_TRIANGLES, _UINT16, _UINT32, _FLOAT32 = 4, 5123, 5125, 5126
_DTYPES = {_UINT16: "<u2", _UINT32: "<u4", _FLOAT32: "<f4"}
_MIME_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"RIFF": "image/webp", b"\xabKTX": "image/ktx2"}


class SourceImage:
    """One image of the model.

    Attributes:
        texture_class: gltfpack's name for its use: "color", "normal", or "attrib" for any other map.
    """

    def __init__(self, data: bytes, name: str, texture_class: str) -> None:
        self.data, self._name, self.texture_class = data, name, texture_class
        self.mime_type = _detect_mime_type(data)

    def decode(self) -> Image.Image:
        rgb, alpha = decode_image(io.BytesIO(self.data), self._name, with_alpha=True)
        return Image.fromarray(rgb if alpha is None else np.dstack([rgb, alpha]))


class GltfSource:
    """Writes the model's buffers to `directory` once, and its JSON and images for each call of `write_model`."""

    def __init__(self, document: Document, directory: Path) -> None:
        self._directory, self._json = directory, copy.deepcopy(document.json)
        self.images = list(_read_images(document))
        image_views = {image.get("bufferView") for image in self._json.get("images", [])}
        with (directory / "source.bin").open("wb") as stream:
            for index, view in enumerate(self._json.setdefault("bufferViews", [])):
                view |= _write_view(stream, bytes(4) if index in image_views else document.view(index))
            for mesh in self._json.get("meshes", []):
                for entry in mesh["primitives"]:
                    if extension(entry, DRACO):
                        self._decompress_draco(Primitive(document, copy.deepcopy(entry), []), entry, stream)
            self._json["buffers"] = [{"uri": "source.bin", "byteLength": stream.tell()}]
        for key in ("extensionsUsed", "extensionsRequired"):
            self._json[key] = [name for name in self._json.get(key, []) if name not in (DRACO, *MESHOPT, _WEBP)]

    def _decompress_draco(self, primitive: Primitive, entry: Json, stream: BinaryIO) -> None:
        """Give `entry` plain accessors, since gltfpack can't read Draco."""

        def add_accessor(values: np.ndarray, component_type: int) -> int:
            views, accessors = self._json["bufferViews"], self._json["accessors"]
            views.append(_write_view(stream, values.astype(_DTYPES[component_type]).tobytes()))
            kind = "SCALAR" if values.size == len(values) else f"VEC{values.shape[1]}"
            accessors.append(
                {"bufferView": len(views) - 1, "componentType": component_type, "count": len(values), "type": kind}
            )
            return len(accessors) - 1

        for name in entry["extensions"].pop(DRACO)["attributes"]:
            entry["attributes"][name] = add_accessor(
                primitive[name], _UINT16 if name.startswith("JOINTS") else _FLOAT32
            )
        if primitive.draco_indices is not None:
            entry |= {"indices": add_accessor(primitive.draco_indices, _UINT32), "mode": _TRIANGLES}

    @property
    def convertible_images(self) -> list[SourceImage]:
        """KTX2 is kept as it is: it stays compressed on the GPU, which WebP does not."""
        return [image for image in self.images if image.mime_type != "image/ktx2"]

    def write_model(self, name: str, convert: Callable[[SourceImage], bytes]) -> Path:
        """Write NAME.gltf, with each convertible image replaced by the PNG, JPEG or WebP that `convert` returns."""
        model, convertible = copy.deepcopy(self._json), self.convertible_images
        for index, (entry, image) in enumerate(zip(model.get("images", []), self.images, strict=True)):
            data = convert(image) if image in convertible else image.data
            entry.pop("bufferView", None)
            entry |= {"uri": f"{name}-{index}", "mimeType": _detect_mime_type(data)}
            (self._directory / entry["uri"]).write_bytes(data)
        for texture in model.get("textures", []):
            _set_texture_source(model, texture)
        (path := self._directory / f"{name}.gltf").write_text(json.dumps(model), encoding="utf-8")
        return path


def _write_view(stream: BinaryIO, data: bytes | memoryview) -> Json:
    """Append `data`, padded to four bytes, and return the fields of its buffer view."""
    view = {"buffer": 0, "byteOffset": stream.tell(), "byteLength": len(data), "extensions": {}}
    stream.write(data)
    stream.write(bytes(-len(data) % 4))
    return view


def _detect_mime_type(data: bytes) -> str | None:
    return next((mime_type for signature, mime_type in _MIME_TYPES.items() if data.startswith(signature)), None)


def _get_image_index(texture: Json) -> int | None:
    """The PNG or JPEG of a texture that also has a WebP version is the one that is scored."""
    return texture.get("source", texture.get("extensions", {}).get(_WEBP, {}).get("source"))


def _set_texture_source(model: Json, texture: Json) -> None:
    """Refer to the texture's image in the way that its format requires."""
    if (index := _get_image_index(texture)) is None:
        return
    texture.pop("source", None)
    texture.setdefault("extensions", {}).pop(_WEBP, None)
    if model["images"][index]["mimeType"] != "image/webp":
        texture["source"] = index
        return
    texture["extensions"][_WEBP] = {"source": index}
    for key in ("extensionsUsed", "extensionsRequired"):
        model[key] = list(dict.fromkeys([*model[key], _WEBP]))


def _read_images(document: Document) -> Iterator[SourceImage]:
    classes: dict[int | None, str] = {}
    for slot, texture_index in _list_texture_slots(document.json.get("materials", [])):
        image_index = _get_image_index(document.json["textures"][texture_index])
        if slot in ("baseColorTexture", "diffuseTexture", "emissiveTexture"):
            classes[image_index] = "color"
        elif slot == "normalTexture":
            classes.setdefault(image_index, "normal")
    for index, entry in enumerate(document.json.get("images", [])):
        data = document.read_uri(entry["uri"], "texture") if "uri" in entry else document.view(entry["bufferView"])
        yield SourceImage(bytes(data), f"image {index}", classes.get(index, "attrib"))


def _list_texture_slots(entries: list[Json]) -> Iterator[tuple[str, int]]:
    """Yield (slot name, texture index) for every texture reference at any depth."""
    for entry in entries:
        children = {key: value for key, value in entry.items() if isinstance(value, dict) and key != "extras"}
        yield from ((key, child["index"]) for key, child in children.items() if key.endswith("Texture"))
        yield from _list_texture_slots(list(children.values()))
