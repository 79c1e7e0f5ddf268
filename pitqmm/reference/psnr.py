"""The PSNRs that MPEG's `pc_error` defines, with its default settings; on a mesh, from distances to its surface."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.geometry.search import Neighbours
from pitqmm.geometry.vectors import dot, get_vector, subtract
from pitqmm.io.cloud import YUV, Cloud
from pitqmm.reference.assets import CloudOrSurface, IndexedAsset, IndexedCloud, Matches


@dataclass(frozen=True)
class Comparison:
    """Each value is the worse of the two directions.

    D1 is point to point and D2 point to plane. MSE and Hausdorff values are squared distances. A PSNR is in dB, and
    infinite where there is no error. The colour values are None unless both assets have colours.
    """

    peak: float
    normals_estimated: bool
    d1_mse: float
    d1_psnr: float
    d1_hausdorff: float
    d1_hausdorff_psnr: float
    d2_mse: float
    d2_psnr: float
    d2_hausdorff: float
    d2_hausdorff_psnr: float
    y_mse: float | None = None
    y_psnr: float | None = None
    u_mse: float | None = None
    u_psnr: float | None = None
    v_mse: float | None = None
    v_psnr: float | None = None


def default_peak(reference: CloudOrSurface) -> float:
    """2^bits - 1 for a voxelised cloud, as in MPEG's test conditions; otherwise the longest side of its box."""
    xyz = reference.xyz if isinstance(reference, Cloud) else reference.corners.reshape(-1, 3)
    side = max(float(axis.max()) - float(axis.min()) for axis in xyz.T)
    if not side:
        raise PitqmmError("the reference is a single point, so it has no size to use as the peak; give --peak")
    if isinstance(reference, Cloud) and xyz.min() >= 0 and xyz.max() < 2**16 and (xyz == np.floor(xyz)).all():
        return float(2 ** int(xyz.max()).bit_length() - 1)
    return side


def compute_psnrs(reference: IndexedAsset, version: IndexedAsset, peak: float) -> Comparison:
    reference_points, version_points = map_in_threads(lambda asset: asset.points, (reference, version), cores())
    is_oriented = isinstance(reference, IndexedCloud) and reference.file_normals is not None

    matches = version.match(reference_points.xyz)
    normals = matches.normals
    if normals is None:
        normals = _transfer_normals(reference.normals, matches.neighbours, len(matches.xyz), is_oriented)
    forward = _measure_errors(reference_points, matches, normals)

    matches = reference.match(version_points.xyz)
    backward = _measure_errors(
        version_points, matches, reference.normals if matches.normals is None else matches.normals
    )

    values: dict[str, float] = {}
    for name in forward:
        error = values[name] = max(forward[name], backward[name])
        signal = math.log10(3) + 2 * math.log10(peak) if name.startswith(("d1", "d2")) else 0
        values[f"{name.removesuffix('_mse')}_psnr"] = 10 * (signal - math.log10(error)) if error else math.inf
    return Comparison(peak, isinstance(reference, IndexedCloud) and not is_oriented, **values)


def _measure_errors(queries: Cloud, matches: Matches, normals: np.ndarray) -> dict[str, float]:
    """The squared errors of one direction. `normals` belong to the rows of `matches`."""
    geometry = _measure_geometry(queries.xyz, matches.neighbours, matches.xyz, normals)
    errors = dict(zip(("d1_mse", "d1_hausdorff", "d2_mse", "d2_hausdorff"), geometry, strict=True))
    if queries.rgb is not None and matches.rgb is not None:
        is_surface = matches.normals is not None
        colour = _measure_colour(queries.rgb, matches.neighbours, matches.rgb, YUV / 255, is_surface)
        errors |= zip(("y_mse", "u_mse", "v_mse"), colour, strict=True)
    return errors


@numba.njit(cache=True, nogil=True)
def _transfer_normals(normals: np.ndarray, neighbours: Neighbours, point_count: int, is_oriented: bool) -> np.ndarray:
    """Give each version point the mean normal of the reference points that match it, not rescaled, as in pc_error."""
    means, counts = np.zeros((point_count, 3)), np.zeros(point_count, np.int32)
    for index in range(len(normals)):
        for entry in range(neighbours.offsets[index], neighbours.offsets[index + 1]):
            row = neighbours.rows[entry]
            is_opposed = dot(get_vector(normals, index), get_vector(means, row)) < 0
            sign = -1.0 if is_opposed and not is_oriented else 1.0  # arbitrary signs would cancel, and hide the error
            counts[row] += 1
            for axis in range(3):
                means[row, axis] += (sign * normals[index, axis] - means[row, axis]) / counts[row]
    return means


@numba.njit(cache=True, nogil=True)
def _measure_geometry(
    queries: np.ndarray, neighbours: Neighbours, xyz: np.ndarray, normals: np.ndarray
) -> tuple[float, float, float, float]:
    """The mean and the maximum of D1, then of D2. A query's error is the mean over its equally near neighbours."""
    d1_sum = d1_max = d2_sum = d2_max = 0.0
    for index in range(len(queries)):
        start, stop = neighbours.offsets[index], neighbours.offsets[index + 1]
        d1 = d2 = 0.0
        for entry in range(start, stop):
            row = neighbours.rows[entry]
            offset = subtract(get_vector(queries, index), get_vector(xyz, row))
            d1, d2 = d1 + dot(offset, offset), d2 + dot(offset, get_vector(normals, row)) ** 2
        d1, d2 = d1 / (stop - start), d2 / (stop - start)
        d1_sum, d1_max, d2_sum, d2_max = d1_sum + d1, max(d1_max, d1), d2_sum + d2, max(d2_max, d2)
    return d1_sum / len(queries), d1_max, d2_sum / len(queries), d2_max


@numba.njit(cache=True, nogil=True)
def _measure_colour(
    query_rgb: np.ndarray, neighbours: Neighbours, rgb: np.ndarray, to_yuv: np.ndarray, is_surface: bool
) -> tuple[float, float, float]:
    """The mean squared errors of Y, U and V.

    Equally near points count with their rounded mean colour. Of equally near triangles, the most similar colour counts:
    coincident faces may differ in colour, and a mesh must equal itself.
    """
    y = u = v = 0.0
    for index in range(len(query_rgb)):
        start, stop = neighbours.offsets[index], neighbours.offsets[index + 1]
        query = (np.float64(query_rgb[index, 0]), np.float64(query_rgb[index, 1]), np.float64(query_rgb[index, 2]))
        red = green = blue = 0.0
        error = (np.inf, 0.0, 0.0)
        for entry in range(start, stop):
            row = neighbours.rows[entry]
            colour = (np.float64(rgb[row, 0]), np.float64(rgb[row, 1]), np.float64(rgb[row, 2]))
            red, green, blue, difference = red + colour[0], green + colour[1], blue + colour[2], subtract(query, colour)
            if dot(difference, difference) < dot(error, error):
                error = difference
        if not is_surface:
            count = stop - start
            mean = (np.floor(red / count + 0.5), np.floor(green / count + 0.5), np.floor(blue / count + 0.5))
            error = subtract(query, mean)
        y += dot(get_vector(to_yuv, 0), error) ** 2
        u += dot(get_vector(to_yuv, 1), error) ** 2
        v += dot(get_vector(to_yuv, 2), error) ** 2
    return y / len(query_rgb), u / len(query_rgb), v / len(query_rgb)
