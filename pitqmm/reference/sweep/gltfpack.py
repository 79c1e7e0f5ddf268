"""Encoding a mesh with gltfpack."""

import io
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from PIL import Image

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import file_hash, written_aside
from pitqmm.common.settings import digest
from pitqmm.data.synth.encoders import Encoders, Program
from pitqmm.data.synth.processes import Workspace, create_workspace
from pitqmm.io.faults import decoding
from pitqmm.io.formats.gltf.document import Document
from pitqmm.io.part import Part
from pitqmm.io.read import Asset, read_asset
from pitqmm.reference.sweep.gltf_source import GltfSource, SourceImage
from pitqmm.reference.sweep.mesh_levels import GeometryLevel, TextureLevel, list_geometry_levels, list_texture_levels
from pitqmm.reference.sweep.trials import Setting

log = logging.getLogger(__name__)

GLTFPACK = "gltfpack"
_INSTALLATION = "install it with `npm install -g gltfpack`, or from https://github.com/zeux/meshoptimizer/releases"


@contextmanager
def open_mesh_settings(
    path: Path, parts: Sequence[Part], encoders: Encoders, use_cache: bool
) -> Iterator[list[Setting]]:
    """Yield a setting for each geometry level and texture level, whose grid coordinates are its `strengths`.

    `parts` are what `path` holds. With `use_cache`, the encoded files are kept in the encoders' directory.
    """
    if unknown := sorted(encoders.commands.keys() - {GLTFPACK}):
        raise PitqmmError(f"--encoder {unknown[0]}: a mesh is encoded only by gltfpack; give gltfpack=COMMAND")
    program = encoders.find_program(GLTFPACK) if encoders.commands else Program.find(GLTFPACK)
    if not program:
        command = encoders.commands.get(GLTFPACK, GLTFPACK)
        raise PitqmmError(
            f"a mesh needs gltfpack, and '{command}' was not found; {_INSTALLATION}, "
            "or name it with --encoder gltfpack=COMMAND"
        )
    with create_workspace() as workspace:
        encoder = _MeshEncoder(path, program, workspace, encoders.time_limit, encoders.folder if use_cache else None)
        texture_levels = list_texture_levels(
            max((max(i.decode().size) for i in encoder.source.convertible_images), default=0)
        )
        yield [
            Setting(
                f"{geometry.name}_{texture.name}" if texture else geometry.name,
                GLTFPACK,
                (geometry_index, *texture_coordinates),
                ".glb",
                partial(encoder.encode_mesh, geometry, texture),
                count_image_bytes=_count_image_bytes,
            )
            for geometry_index, geometry in enumerate(list_geometry_levels(parts))
            for texture_coordinates, texture in texture_levels.items()
        ]


class _MeshEncoder:
    def __init__(
        self, path: Path, program: Program, workspace: Workspace, timeout: float, cache_directory: Path | None
    ) -> None:
        self._program, self._workspace, self._timeout = program, workspace, timeout
        self._cache_directory, self._output_path = cache_directory, workspace.directory / "output.glb"
        self._model_paths: dict[str, Path] = {}
        self._warnings: set[str] = set()
        if not re.search(r"^\s*-se\b", workspace.run_command([*program.command, "-h"], timeout)[1], re.MULTILINE):
            raise PitqmmError(f"{program.command[0]} is not gltfpack 0.22 or later, which has -se; {_INSTALLATION}")
        with decoding("glTF data"):
            self.source = GltfSource(self._load_document(path), workspace.directory)
        self._has_webp = not self.source.convertible_images or self._probe_webp()
        if not self._has_webp:
            log.warning(
                f"note: {program.command[0]} was built without WebP, so pitqmm resizes and encodes the textures itself"
            )

    def encode_mesh(self, geometry: GeometryLevel, texture: TextureLevel | None) -> tuple[bytes, Asset]:
        arguments = ["-cc", *geometry.list_arguments()]
        if texture is None:
            model_path = self._get_model_path("original", None)
        elif self._has_webp:
            model_path, limited = self._get_model_path("readable", None), texture.limit_for_class("attrib")
            arguments += f"-tw -ts {texture.scale} -tq {texture.quality}".split()
            arguments += f"-ts attrib {limited.scale} -tq attrib {limited.quality}".split()
        else:
            model_path = self._get_model_path(texture.name, texture)
        output_path = self._output_path
        if self._cache_directory:
            inputs = [model_path.with_name("source.bin"), *sorted(model_path.parent.glob(f"{model_path.stem}[.-]*"))]
            key = digest(list(map(file_hash, inputs)), self._program.identity, arguments)
            if not (output_path := self._cache_directory / f"{key}.glb").is_file():
                self._run_gltfpack(model_path, arguments)
                with written_aside(output_path) as temporary_path:
                    temporary_path.write_bytes(self._output_path.read_bytes())
        else:
            self._run_gltfpack(model_path, arguments)
        return output_path.read_bytes(), read_asset(output_path)

    def _run_gltfpack(self, input_path: Path, arguments: list[str]) -> None:
        self._output_path.unlink(missing_ok=True)
        command = [*self._program.command, "-i", str(input_path), "-o", str(self._output_path), *arguments]
        output = self._workspace.run_encoder(command, self._timeout)
        for warning in re.findall(r"^Warning: (.*)", output, re.MULTILINE):
            if warning.startswith("unable to"):  # it leaves out an image that it can't read or encode
                raise PitqmmError(f"gltfpack was {warning}")
            if warning not in self._warnings and "significant error" not in warning:  # the score judges quantisation
                self._warnings.add(warning)
                log.warning(f"warning: gltfpack: {warning}")
        if not self._output_path.is_file():
            raise PitqmmError(f"{command[0]} wrote no GLB file; check that it is gltfpack")

    def _load_document(self, path: Path) -> Document:
        if path.suffix.lower() in (".glb", ".gltf"):
            return Document(path)
        if path.suffix.lower() != ".obj":
            raise PitqmmError("gltfpack reads only GLB, glTF and OBJ meshes; export the mesh as one of those")
        self._run_gltfpack(path.absolute(), ["-noq", "-tr"])  # -tr names the textures without reading them
        document = Document(self._output_path)
        document.path = path
        return document

    def _probe_webp(self) -> bool:
        """A build without WebP still lists -tw in its help, and fails only on a model that has an image."""
        probe_path = self._workspace.directory / "probe.gltf"
        probe_path.write_text('{"asset": {"version": "2.0"}, "images": [{"uri": "unused.png"}]}')
        command = [*self._program.command, "-i", str(probe_path), "-o", str(self._output_path), "-tw"]
        return self._workspace.run_command(command, self._timeout)[0] == 0

    def _get_model_path(self, name: str, texture: TextureLevel | None) -> Path:
        def convert_image(image: SourceImage) -> bytes:
            if texture:
                return _encode_webp(image, texture.limit_for_class(image.texture_class))
            # gltfpack re-encodes only PNG and JPEG, and glTF allows no other format but WebP.
            is_accepted = image.mime_type in ("image/png", "image/jpeg") or (name == "original" and image.mime_type)
            return image.data if is_accepted else _encode_image(image.decode(), "PNG", compress_level=1)

        if name not in self._model_paths:
            self._model_paths[name] = self.source.write_model(name, convert_image)
        return self._model_paths[name]


def _count_image_bytes(glb: bytes) -> int:
    model = json.loads(glb[20 : 20 + int.from_bytes(glb[12:16], "little")])
    return sum(
        model["bufferViews"][image["bufferView"]]["byteLength"]
        for image in model.get("images", [])
        if "bufferView" in image
    )


def _encode_webp(image: SourceImage, level: TextureLevel) -> bytes:
    """Encode as gltfpack's -tw would, with its mapping from -tq to WebP's quality."""
    pixels = image.decode()
    width, height = (max(round(side * level.scale), 1) for side in pixels.size)
    quality = 50 + 5 * level.quality if image.texture_class == "normal" else 20 + 8 * level.quality
    bands = [band.resize((width, height), Image.Resampling.BOX) for band in pixels.split()]  # alpha may not be opacity
    return _encode_image(Image.merge(pixels.mode, bands), "WEBP", quality=quality, exact=True)


def _encode_image(pixels: Image.Image, image_format: str, **options: int) -> bytes:
    pixels.save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()
