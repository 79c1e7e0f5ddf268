"""The container of a glTF 2.0 file: its JSON, buffers and accessors, and the attributes of its primitives."""

import base64
import json
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.faults import damaged, misnamed, quote, truncated
from pitqmm.io.polygons import as_indices
from pitqmm.io.references import MissingFileError, find_reference

Json = dict[str, Any]

DRACO = "KHR_draco_mesh_compression"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_MESHOPT_RATIO = 2048  # more than the codec reaches on constant data


def extension(entry: Json, *names: str) -> Json:
    """The settings of the first of the extensions `names` that an entry has, or nothing."""
    extensions = entry.get("extensions", {})
    return next((extensions[name] for name in names if name in extensions), {})


class Document:
    """Buffers are opened and decompressed when they are first needed, and only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = memoryview(path.read_bytes())
        self._binary_chunk: memoryview | None
        text, self._binary_chunk = _chunks(data) if path.suffix.lower() == ".glb" else (data, None)
        self.json: Json = json.loads(bytes(text))
        if not (version := str(self.json.get("asset", {}).get("version", "2.0"))).startswith("2"):
            raise _other_version(version)
        self._buffers: dict[int, memoryview] = {}
        self._files: dict[Path, bytes] = {}
        self._views: dict[int, memoryview] = {}

    def find_file(self, uri: str, kind: str) -> Path:
        """The file that `uri` names, percent-encoded or not. Raises as `find_reference` does."""
        with suppress(MissingFileError):
            return find_reference(self.path, unquote(uri), kind)
        return find_reference(self.path, uri, kind)

    def read_uri(self, uri: str, kind: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        if (file := self.find_file(uri, kind).resolve()) not in self._files:
            self._files[file] = file.read_bytes()
        return self._files[file]

    def view(self, index: int) -> memoryview:
        """The bytes of a buffer view."""
        if index not in self._views:
            view = self.json["bufferViews"][index]
            packed = extension(view, *MESHOPT)
            self._views[index] = _decompress(self._bytes(packed), packed) if packed else self._bytes(view)
        return self._views[index]

    def accessor(self, index: int) -> np.ndarray:
        """(count, components) numbers. Normalised integers come as floats from 0, or -1, to 1."""
        accessor = self.json["accessors"][index]
        shape, component = (accessor["count"], _WIDTHS[accessor["type"]]), accessor["componentType"]
        check_point_count(shape[0])
        if "bufferView" in accessor:
            values = self._array(accessor, shape, component)
        else:
            values = np.zeros(shape, _COMPONENTS[component])
        if sparse := accessor.get("sparse"):
            rows = self._array(sparse["indices"], (sparse["count"], 1), sparse["indices"]["componentType"])[:, 0]
            values = values.copy()
            values[as_indices(rows, len(values))] = self._array(sparse["values"], (len(rows), shape[1]), component)
        return _normalised(values, accessor)

    def _array(self, entry: Json, shape: tuple[int, int], component: int) -> np.ndarray:
        kind = np.dtype(_COMPONENTS[component])
        stride = self.json["bufferViews"][entry["bufferView"]].get("byteStride") or shape[1] * kind.itemsize
        data = self.view(entry["bufferView"])
        return np.ndarray(shape, kind, data, entry.get("byteOffset", 0), (stride, kind.itemsize))

    def _bytes(self, view: Json) -> memoryview:
        if (index := view["buffer"]) not in self._buffers:
            uri = self.json["buffers"][index].get("uri")
            try:
                data = self._binary_chunk if uri is None else self.read_uri(uri, "buffer")
            except MissingFileError:
                raise PitqmmError(
                    f"its geometry is in {quote(uri)}, which is missing; put that file beside it"
                ) from None
            if data is None:
                raise damaged("a buffer has no data")
            self._buffers[index] = memoryview(data)
        start, size = view.get("byteOffset", 0), view["byteLength"]
        if start + size > (held := len(self._buffers[index])):
            raise truncated(f"a buffer has {held:,} bytes, but {start + size:,} are needed")
        return self._buffers[index][start : start + size]


class Primitive:
    """The attributes of a mesh's primitive, decompressed, and with its morph targets at the given `weights`."""

    def __init__(self, document: Document, entry: Json, weights: list[float]) -> None:
        self._document, self._entry, self._weights = document, entry, weights
        self._decoded: dict[str, np.ndarray] = {}
        self.extensions: Json = entry.get("extensions", {})
        self.draco_indices = None
        if draco := extension(entry, DRACO):
            import DracoPy

            decoded = DracoPy.decode(bytes(document.view(draco["bufferView"])))
            for name, number in draco["attributes"].items():
                accessor = document.json["accessors"][entry["attributes"][name]]
                self._decoded[name] = _normalised(decoded.get_attribute_by_unique_id(number)["data"], accessor)
            if isinstance(decoded, DracoPy.DracoMesh):
                self.draco_indices = np.ravel(decoded.faces)

    def __contains__(self, name: str) -> bool:
        return name in self._entry["attributes"]

    def __getitem__(self, name: str) -> np.ndarray:
        if (values := self._decoded.get(name)) is None:
            values = self._document.accessor(self._entry["attributes"][name])
        for target, weight in zip(self._entry.get("targets", []), self._weights, strict=False):
            if weight and name in target:
                offsets = float(weight) * self._document.accessor(target[name])
                # A target displaces only the first three of a tangent's or a colour's four components.
                values = values + np.pad(offsets, ((0, 0), (0, values.shape[1] - offsets.shape[1])))
        return values


def _chunks(data: memoryview) -> tuple[memoryview, memoryview]:
    """The JSON and the binary chunk of a GLB file."""
    head = bytes(data[:20])
    if not head.startswith(b"glTF"):
        raise misnamed("a GLB", head)
    version, promised, length = struct.unpack("<4xIII4x", head.ljust(20, b"\xff"))
    if len(data) < promised:
        raise truncated(f"it has {len(data):,} bytes, fewer than its header promises")
    if version != 2:
        raise _other_version(f"{version}.0")
    return data[20 : 20 + length], data[28 + length :]


def _other_version(version: str) -> PitqmmError:
    return PitqmmError(f"it is glTF {version:.10}, which is not supported; convert it to glTF 2.0")


def _decompress(data: memoryview, packed: Json) -> memoryview:
    count, stride = packed["count"], packed["byteStride"]
    if count * stride > _MESHOPT_RATIO * len(data):
        raise damaged(f"it promises {count:,} elements, which can't fit in {len(data):,} compressed bytes")
    import meshopt

    rows = meshopt.decode_gltf_buffer(bytes(data), count, stride, packed["mode"], packed.get("filter"))
    return memoryview(rows.tobytes())


def _normalised(values: np.ndarray, accessor: Json) -> np.ndarray:
    """The scale comes from the accessor's type, since DracoPy returns integers in a wider one."""
    kind = np.dtype(_COMPONENTS[accessor["componentType"]])
    if not accessor.get("normalized") or kind.kind == "f":
        return values
    return np.maximum(values / np.float32(np.iinfo(kind).max), -1)
