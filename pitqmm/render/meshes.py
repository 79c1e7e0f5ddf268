"""Rendering meshes: depth testing and alpha blending, with a result that does not depend on the order of the faces."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain

import numba
import numpy as np

from pitqmm.io.part import AlphaMode, Part
from pitqmm.render.camera import Camera, View
from pitqmm.render.fragments import DEPTH_TOLERANCE, Fragments, rasterise_faces
from pitqmm.render.materials import MIN_ALPHA, Features, MipmapCache, Shader

_LAYER_COUNT = 6  # translucent fragments per pixel; those behind them are dropped
_CAMERAS_PER_PASS = 8  # bounds the memory of scenes with many objects
_LAYER = np.dtype([("depth", "f4"), ("alpha", "f4"), ("occlusion", "f4"), ("index", "i4"), ("values", "f4", 6)])


def render_mesh(parts: Sequence[Part], cameras: Sequence[Camera], features: Features) -> Iterator[View]:
    mipmaps = MipmapCache()
    for batch in batched(cameras, _CAMERAS_PER_PASS):
        targets, first_index = [_RenderTarget(camera) for camera in batch], 0
        buffers = Fragments.allocate_batch(max(camera.shape[0] * camera.shape[1] for camera in batch))
        for part in chain.from_iterable(map(Part.iterate_instances, parts)):
            shader = Shader(part, mipmaps)
            with np.errstate(invalid="ignore", over="ignore"):  # the rasteriser skips faces that are not finite
                for target in targets:
                    target.draw_part(part, shader, first_index, features, buffers)
            first_index += part.face_count
        yield from (target.resolve_view() for target in targets)


class _RenderTarget:
    def __init__(self, camera: Camera) -> None:
        self._view = View.create_empty(camera)
        self._shaded_depth = self._view.depth.copy()  # lags behind view.depth, which the depth pass updates
        self._layers = np.zeros((0, _LAYER_COUNT), _LAYER)
        self._layer_counts = np.zeros(self._view.depth.size, np.uint8)

    def draw_part(self, part: Part, shader: Shader, first_index: int, features: Features, buffers: Fragments) -> None:
        view, material = self._view, part.material
        if material.alpha_mode == AlphaMode.BLEND and material.alpha_factor < MIN_ALPHA:
            return
        if material.alpha_mode == AlphaMode.BLEND and not len(self._layers):
            self._layers = np.zeros((view.depth.size, _LAYER_COUNT), _LAYER)
        projected = view.camera.project_points(shader.corners.reshape(-1, 3)).reshape(-1, 3, 3)
        is_culled = features.back_face_culling and not material.double_sided
        is_opaque = material.alpha_mode == AlphaMode.OPAQUE
        axes = view.camera.axes.astype(np.float32)
        face_signs = np.copysign(1, shader.face_normals @ axes[2])
        for fragments in rasterise_faces(projected, view.camera, view.depth, is_opaque, is_culled, buffers):
            alpha = shader.compute_alpha(fragments, projected)
            if not is_opaque:
                rows = _test_alpha_and_depth(fragments.pixels, fragments.depths, alpha, view.depth.ravel())
                fragments, alpha = fragments.select_rows(rows), alpha[rows]
            if features.unlit_materials and material.unlit:
                normals = np.tile(np.array([0, 0, 1], np.float32), (len(alpha), 1))
            else:
                normals = shader.compute_normals(fragments, projected, features.vertex_normals) @ axes.T
                normals *= face_signs.take(fragments.faces)[:, None]  # a back face is lit as a front face
            _write_fragments(
                fragments.pixels,
                fragments.depths,
                fragments.faces + np.int32(first_index),
                alpha,
                shader.compute_colours(fragments, projected),
                normals,
                shader.compute_occlusion(fragments, projected),
                *self._get_buffers(),
            )

    def resolve_view(self) -> View:
        view = self._view
        view.coverage[:] = view.indices >= 0
        if len(self._layers):
            _composite_layers(view.coverage.ravel(), *self._get_buffers())
        return view._replace(depth=self._shaded_depth)

    def _get_buffers(self) -> tuple[np.ndarray, ...]:
        view = self._view
        images = (self._shaded_depth.ravel(), view.indices.ravel(), view.occlusion.ravel())
        return (*images, view.colour.reshape(-1, 3), view.normal.reshape(-1, 3), self._layers, self._layer_counts)


@numba.njit(cache=True, nogil=True)
def _test_alpha_and_depth(pixels: np.ndarray, depths: np.ndarray, alphas: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Update the flat `depth` with the opaque fragments, and return the rows of the fragments that still show."""
    for row, pixel in enumerate(pixels):
        if alphas[row] > 1 - MIN_ALPHA:
            depth[pixel] = min(depth[pixel], depths[row])
    rows, count = np.empty(len(pixels), np.intp), 0
    for row, pixel in enumerate(pixels):
        rows[count] = row
        count += alphas[row] >= MIN_ALPHA and depths[row] <= depth[pixel] + DEPTH_TOLERANCE
    return rows[:count]


@numba.njit(inline="always")
def _compute_tie_break(colours: np.ndarray, normals: np.ndarray, row: int) -> float:
    """Of coplanar fragments, the one with the greater value shows."""
    return colours[row, 0] * 65536.0 + colours[row, 1] * 256.0 + colours[row, 2] + 0.4 * normals[row, 2]


@numba.njit(cache=True, nogil=True)
def _write_fragments(
    pixels: np.ndarray,
    depths: np.ndarray,
    indices: np.ndarray,
    alphas: np.ndarray,
    colours: np.ndarray,
    normals: np.ndarray,
    occlusions: np.ndarray,
    depth: np.ndarray,
    index: np.ndarray,
    occlusion: np.ndarray,
    colour: np.ndarray,
    normal: np.ndarray,
    layers: np.ndarray,
    layer_counts: np.ndarray,
) -> None:
    """Write the opaque fragments to the flat images, and insert the translucent ones into `layers`, nearest first."""
    for row, pixel in enumerate(pixels):
        z, tie_break = depths[row], _compute_tie_break(colours, normals, row)
        if z > depth[pixel] + DEPTH_TOLERANCE:
            continue
        if alphas[row] > 1 - MIN_ALPHA:
            if z < depth[pixel] - DEPTH_TOLERANCE or tie_break > _compute_tie_break(colour, normal, pixel):
                depth[pixel], index[pixel], occlusion[pixel] = z, indices[row], occlusions[row]
                for axis in range(3):
                    colour[pixel, axis], normal[pixel, axis] = colours[row, axis], normals[row, axis]
            continue
        slot, z = np.int64(layer_counts[pixel]), z - DEPTH_TOLERANCE * tie_break / 2**24
        while slot and layers[pixel, slot - 1].depth > z:
            if slot < _LAYER_COUNT:
                layers[pixel, slot] = layers[pixel, slot - 1]
            slot -= 1
        if slot < _LAYER_COUNT:
            layer, layer_counts[pixel] = layers[pixel, slot], min(layer_counts[pixel] + 1, _LAYER_COUNT)
            layer.depth, layer.alpha, layer.occlusion, layer.index = z, alphas[row], occlusions[row], indices[row]
            for axis in range(3):
                layer.values[axis], layer.values[3 + axis] = colours[row, axis], normals[row, axis]


@numba.njit(cache=True, nogil=True)
def _composite_layers(
    coverage: np.ndarray,
    depth: np.ndarray,
    index: np.ndarray,
    occlusion: np.ndarray,
    colour: np.ndarray,
    normal: np.ndarray,
    layers: np.ndarray,
    layer_counts: np.ndarray,
) -> None:
    """Blend `layers` over the flat images, back to front. A layer that supplies half of a pixel sets its index."""
    for pixel in range(len(coverage)):
        for slot in range(np.int64(layer_counts[pixel]) - 1, -1, -1):
            layer = layers[pixel, slot]
            if layer.depth > depth[pixel] + DEPTH_TOLERANCE:
                continue
            coverage[pixel] += layer.alpha * (1 - coverage[pixel])
            fraction, squared_length = layer.alpha / coverage[pixel], 1e-12
            occlusion[pixel] += fraction * (layer.occlusion - occlusion[pixel])
            for axis in range(3):
                colour[pixel, axis] = colour[pixel, axis] * (1 - fraction) + layer.values[axis] * fraction + 0.5
                normal[pixel, axis] += fraction * (layer.values[3 + axis] - normal[pixel, axis])
                squared_length += normal[pixel, axis] ** 2
            for axis in range(3):
                normal[pixel, axis] /= np.sqrt(squared_length)
            if fraction >= 0.5:
                depth[pixel], index[pixel] = layer.depth, layer.index
