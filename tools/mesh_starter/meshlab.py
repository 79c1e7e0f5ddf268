"""MeshLab's filters, with which real meshes are reconstructed and simplified."""

import numpy as np
import pymeshlab
from scipy.spatial import KDTree

from meshqa.learned.views import EMPTY, Views, positions
from meshqa.surface import Surface, build_surface
from pitqmm.cloud.spatial import Grid, plane_normals
from pitqmm.io.part import Part


def decimate(surface: Surface, faces: int) -> Surface:
    mesh = pymeshlab.Mesh(surface.vertices, surface.faces)
    return _filtered(mesh, meshing_decimation_quadric_edge_collapse={"targetfacenum": faces, "preservenormal": True})


def decimate_textured(part: Part, kept: float) -> Part:
    """The share `kept` of the faces, with their texture coordinates. A small part stays as it is."""
    assert part.faces is not None
    if part.uv is None or part.face_count < 200:
        return part
    corners = part.xyz[part.faces].reshape(-1, 3).astype(float)
    faces, uv = np.arange(len(corners)).reshape(-1, 3), part.uv.reshape(-1, 2).astype(float)
    meshes = _apply(
        pymeshlab.Mesh(corners, faces, v_tex_coords_matrix=uv),
        compute_texcoord_transfer_vertex_to_wedge={},
        meshing_remove_duplicate_vertices={},
        meshing_decimation_quadric_edge_collapse_with_texture={"targetperc": kept},
    )
    result = meshes.current_mesh()
    uv = result.wedge_tex_coord_matrix().reshape(-1, 3, 2)
    return Part(
        result.vertex_matrix(),
        faces=result.face_matrix(),
        uv=uv,
        texture=part.texture,
        texture_table=part.texture_table,
        sampler=part.sampler,
    )


def subdivide(surface: Surface, times: int) -> Surface:
    """Loop's smooth subdivision, which quadruples the faces each time."""
    return _filtered(
        pymeshlab.Mesh(surface.vertices, surface.faces),
        meshing_repair_non_manifold_edges={},
        meshing_repair_non_manifold_vertices={},
        meshing_surface_subdivision_loop={"iterations": times, "threshold": pymeshlab.PercentageValue(0)},
    )


class Reconstructor:
    """Screened Poisson surfaces of clouds of one object, whose views tell its outside from its inside."""

    def __init__(self, views: Views) -> None:
        tiles = views.cut()
        normals = (views.normals(tiles).reshape(len(tiles.faces), -1, 3) @ tiles.axes).reshape(-1, 3)
        step = np.count_nonzero(tiles.faces != EMPTY) // 100_000 + 1
        self._outward = normals[tiles.faces.ravel() != EMPTY][::step]
        self._tree = KDTree(positions(tiles)[::step] * views.pixel + views.frame.centre, balanced_tree=False)

    def __call__(self, points: np.ndarray, depth: int, neighbours: int = 12, screening: float = 4) -> Surface:
        xyz = points.astype(np.float32)
        normals = plane_normals(xyz[Grid(xyz).nearest(xyz, neighbours)])
        normals *= np.sign(np.einsum("ij,ij->i", normals, self._outward[self._tree.query(points, eps=1)[1]]))[:, None]
        options: dict[str, object] = {"depth": depth, "pointweight": screening, "preclean": True, "threads": 1}
        mesh = pymeshlab.Mesh(points.astype(float), v_normals_matrix=normals.astype(float))
        return _filtered(mesh, generate_surface_reconstruction_screened_poisson=options)


def _filtered(mesh: pymeshlab.Mesh, **filters: dict[str, object]) -> Surface:
    meshes = _apply(mesh, **filters)
    return build_surface(meshes.current_mesh().vertex_matrix(), meshes.current_mesh().face_matrix())


def _apply(mesh: pymeshlab.Mesh, **filters: dict[str, object]) -> pymeshlab.MeshSet:
    """The result lives only as long as its set."""
    meshes = pymeshlab.MeshSet()
    meshes.add_mesh(mesh)
    for name, options in filters.items():
        meshes.apply_filter(name, **options)
    meshes.current_mesh().compact()
    return meshes
