"""Builds glTF files for tests."""

import base64
import io
import json
import struct

import numpy as np
from PIL import Image

from pitqmm.io.read import read_file, read_mesh

SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
FACES = np.uint16([0, 1, 2, 0, 2, 3])
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


class Gltf(dict):
    """A scene with one node, which shows the unit square. Its methods add entries, and return their indices."""

    def __init__(self, directory):
        super().__init__(asset={"version": "2.0"}, scenes=[{"nodes": [0]}], nodes=[{"mesh": 0}])
        self.path, self.attributes = directory / "a.gltf", {"POSITION": self.accessor(SQUARE)}
        self.primitive = {"attributes": self.attributes, "indices": self.accessor(FACES)}
        self.add("meshes", primitives=[self.primitive])

    def add(self, kind, **entry):
        self.setdefault(kind, []).append(entry)
        return len(self[kind]) - 1

    def view(self, data, **more):
        uri = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
        return self.add("bufferViews", buffer=self.add("buffers", uri=uri), byteLength=len(data), **more)

    def accessor(self, values, **more):
        kind = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values[0].size]
        entry = {"bufferView": self.view(values.tobytes()), "componentType": COMPONENTS[values.dtype.name]} | more
        return self.add("accessors", count=len(values), type=kind, **entry)

    def texture(self, pixels, **sampler):
        Image.fromarray(np.uint8(pixels)).save(stream := io.BytesIO(), "PNG")
        image = self.add("images", bufferView=self.view(stream.getvalue()))
        return {"index": self.add("textures", source=image, sampler=self.add("samplers", **sampler))}

    def paint(self, texture=None, uv=(0.25, 0.25), **material):
        """Give the square a material, and the same texture coordinates at each corner."""
        self.attributes["TEXCOORD_0"] = self.accessor(np.float32([uv] * 4))
        base = {"pbrMetallicRoughness": {"baseColorTexture": texture}} if texture else {}
        self.primitive["material"] = self.add("materials", **base | material)

    def save(self):
        self.path.write_text(json.dumps(self))
        return self.path

    def colour(self):
        (only,) = np.unique(read_file(self.save(), points=50).cloud.rgb, axis=0)
        return only.tolist()

    def vertices(self):
        return read_mesh(self.save()).vertices

    def save_points(self, xyz, **attributes):
        """Replace the square with points, and save the scene."""
        self.attributes.update(
            {name: self.accessor(values) for name, values in {"POSITION": xyz, **attributes}.items()}
        )
        self.primitive["mode"] = 0
        del self.primitive["indices"]
        return self.save()


def write_glb_points(path, xyz, linear_rgb):
    """A binary glTF file of points with float colours."""
    data = np.float32([xyz, linear_rgb]).tobytes()
    accessor = {"bufferView": 0, "componentType": COMPONENTS["float32"], "count": len(xyz), "type": "VEC3"}
    document = {
        "asset": {"version": "2.0"},
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"mode": 0, "attributes": {"POSITION": 0, "COLOR_0": 1}}]}],
        "accessors": [accessor, accessor | {"byteOffset": len(data) // 2}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN") + data
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
