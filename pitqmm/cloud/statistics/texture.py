"""How colour and depth vary over a surface, at several scales: where a codec's blocks, blotches and blur show.

Quantised transforms leave flat stretches between steps. So each difference is measured by its size, and by how
unevenly that is shared out, which depends far less on what the texture shows.
"""

import numba
import numpy as np

from pitqmm.io.cloud import YUV

_PIXELS = 16
_LUMA, _CHROMA, _DEPTH = 0.1, 0.1, 0.01  # the least difference that counts: of 255, and in pixels
_YUV = YUV.astype(np.float32)

STEP_STATISTICS = 16
"""How many `step_statistics` gives."""
_OF_A_PICTURE, _OF_A_LEVEL = 6, 16
SHAPE_COLUMNS = [0, *(_OF_A_PICTURE + column for column in (6, 7, 13, 14, 15))]
"""The columns of `picture_statistics` on the surface's large bends, its gaps and its holes."""


def picture_width(levels: int) -> int:
    """How many `picture_statistics` gives."""
    return _OF_A_PICTURE + levels * _OF_A_LEVEL


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def step_statistics(xyz: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """(groups, 16) of order one, of the steps between adjacent points in (groups, size, 3) groups, nearest first."""
    groups, n = xyz.shape[:2]
    out, inner = np.empty((groups, STEP_STATISTICS), np.float32), n // 2
    yuv, squared, nearest = np.empty((n, 3), np.float32), np.empty((inner, n), np.float32), np.empty(inner, np.float32)
    luma, chroma, bends = np.empty(5), np.empty(5), np.empty((2, 5))
    for g in range(groups):
        for i in range(n):
            yuv[i, 0], yuv[i, 1], yuv[i, 2] = _yuv_of(rgb[g], i)
        for i in range(inner):
            least = np.float32(1)
            for j in range(n):
                dx, dy, dz = xyz[g, i, 0] - xyz[g, j, 0], xyz[g, i, 1] - xyz[g, j, 1], xyz[g, i, 2] - xyz[g, j, 2]
                squared[i, j] = dx * dx + dy * dy + dz * dz
                least = min(least, squared[i, j] if j != i else least)
            nearest[i] = least
        # On a lattice, these take in the neighbours across a face, and those across an edge or a corner too.
        touching, adjacent = 1.3 * nearest.mean(), 3.4 * nearest.mean()
        luma[:], chroma[:], bends[:] = 0, 0, 0
        close = flat_luma = flat_chroma = 0.0
        for i in range(inner):
            y = u = v = count = 0.0
            for j in range(n):
                if j != i and squared[i, j] <= max(adjacent, 1.001 * nearest[i]):
                    dy, du, dv = yuv[j, 0] - yuv[i, 0], yuv[j, 1] - yuv[i, 1], yuv[j, 2] - yuv[i, 2]
                    y, u, v, count, step = y + dy, u + du, v + dv, count + 1, np.sqrt(du * du + dv * dv)
                    _tally(luma, abs(dy))
                    _tally(chroma, step)
                    close += squared[i, j] <= touching
                    flat_luma, flat_chroma = flat_luma + (abs(dy) < 0.6), flat_chroma + (step < 0.3)
            _tally(bends[0], abs(y) / max(count, 1))
            _tally(bends[1], np.sqrt(u * u + v * v) / max(count, 1))
        pairs = max(luma[0], 1)
        _summarise(luma, _LUMA, out[g, 0:3])
        _summarise(chroma, _CHROMA, out[g, 3:6])
        out[g, 6], out[g, 7] = 2 * _log_ratio(bends[0], luma, _LUMA) + 1, 2 * _log_ratio(bends[1], chroma, _CHROMA) + 1
        out[g, 8], out[g, 9] = 3 * flat_luma / pairs - 1, 3 * flat_chroma / pairs - 1
        out[g, 10], out[g, 11] = 0.7 * np.log(luma[4] + 0.5) - 1.5, 0.7 * np.log(chroma[4] + 0.5) - 1
        out[g, 12], out[g, 13] = close / inner - 2.5, (pairs / inner - 6) / 2.5
        out[g, 14] = np.log(nearest.min() + 1e-8) + 12.4
        out[g, 15] = np.log((nearest.max() + 1e-8) / (nearest.min() + 1e-8)) - 0.5
    return out


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def picture_statistics(
    xyz: np.ndarray,
    rgb: np.ndarray,
    places: np.ndarray,
    around: np.ndarray,
    ends: np.ndarray,
    reach: float,
    levels: int,
) -> np.ndarray:
    """(places, `picture_width`) of order one, of a picture of the surface within `reach` of each place, seen head-on.

    `around` and `ends` are from `Grid.within`. The picture is 16 pixels wide, and each further level halves it.
    """
    out = np.zeros((len(places), _OF_A_PICTURE + levels * _OF_A_LEVEL), np.float32)
    sums = np.empty((_PIXELS, _PIXELS, 5), np.float32)  # the count, depth, luma and two chromas
    for g in range(len(places)):
        rows = around[ends[g] : ends[g + 1]]
        if len(rows):
            _draw(xyz, rgb, rows, places[g], np.float32(_PIXELS / 2 / reach), sums, out[g, :_OF_A_PICTURE])
            for level in range(levels):
                start = _OF_A_PICTURE + level * _OF_A_LEVEL
                _measure_level(sums, _PIXELS >> level, out[g, start : start + _OF_A_LEVEL])
                _halve(sums, _PIXELS >> level)
    return out


@numba.njit(fastmath=True, error_model="numpy")
def _draw(
    xyz: np.ndarray,
    rgb: np.ndarray,
    rows: np.ndarray,
    place: np.ndarray,
    scale: np.float32,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the points into pixels, leaving out those of another sheet, and measure what varies inside a pixel."""
    nx, ny, nz = _normal(xyz, rows, place)
    length = np.sqrt(ny * ny + nz * nz) if abs(nx) < 0.8 else np.sqrt(nx * nx + ny * ny)
    ax, ay, az = (0.0, nz / length, -ny / length) if abs(nx) < 0.8 else (ny / length, -nx / length, 0.0)
    bx, by, bz = ny * az - nz * ay, nz * ax - nx * az, nx * ay - ny * ax
    sums[:] = 0
    count = depths = lumas = chromas = 0.0
    for i in rows:
        x, y, z = (xyz[i, 0] - place[0]) * scale, (xyz[i, 1] - place[1]) * scale, (xyz[i, 2] - place[2]) * scale
        depth = nx * x + ny * y + nz * z
        if abs(depth) < 3:
            a = min(max(int(ax * x + ay * y + az * z + _PIXELS / 2 + 0.013), 0), _PIXELS - 1)
            b = min(max(int(bx * x + by * y + bz * z + _PIXELS / 2 + 0.017), 0), _PIXELS - 1)
            luma, u, v = _yuv_of(rgb, i)
            sums[a, b, 0] += 1
            sums[a, b, 1] += depth
            sums[a, b, 2] += luma
            sums[a, b, 3] += u
            sums[a, b, 4] += v
            count, depths, lumas, chromas = (
                count + 1,
                depths + depth * depth,
                lumas + luma * luma,
                chromas + u * u + v * v,
            )
    filled = 0.0
    out[0] = np.log(depths / max(count, 1) + 0.003) / 2 + 1
    for a in range(_PIXELS):
        for b in range(_PIXELS):
            n = np.float64(sums[a, b, 0])
            if n:
                filled, depths = filled + 1, depths - np.float64(sums[a, b, 1]) ** 2 / n
                lumas -= np.float64(sums[a, b, 2]) ** 2 / n
                chromas -= (np.float64(sums[a, b, 3]) ** 2 + np.float64(sums[a, b, 4]) ** 2) / n
    freedom, total = max(count - filled, 1.0), max(count, 1.0)
    out[1] = np.log(max(depths, 0) / freedom + 0.001) / 2 + 1.5
    out[2] = np.log(max(lumas, 0) / freedom + 0.05) / 2.5 - 0.6
    out[3] = np.log(max(chromas, 0) / freedom + 0.05) / 2.5 - 0.2
    out[4], out[5] = 5 * (0.9 - count / len(rows)), np.log(total / max(filled, 1)) - 1


@numba.njit(fastmath=True, error_model="numpy")
def _measure_level(sums: np.ndarray, side: int, out: np.ndarray) -> None:
    """The steps between adjacent pixels, and the bends over three in a row."""
    means, tallies = np.empty((side, side, 4), np.float32), np.zeros((6, 5))
    luma, chroma, counts = tallies[0], tallies[1], tallies[2]
    luma_bends, chroma_bends, depth_bends = tallies[3], tallies[4], tallies[5]
    enclosed = gaps = 0.0
    for a in range(side):
        for b in range(side):
            for channel in range(4):
                means[a, b, channel] = sums[a, b, channel + 1] / max(sums[a, b, 0], np.float32(1))
    for da, db in ((1, 0), (0, 1)):
        for a in range(da, side):
            for b in range(db, side):
                here, before = sums[a, b, 0], sums[a - da, b - db, 0]
                after = sums[a + da, b + db, 0] if max(a + da, b + db) < side else np.float32(0)
                if before and after:
                    enclosed, gaps = enclosed + 1, gaps + (here == 0)
                if not (here and before):
                    continue
                z, y = means[a, b, 0] - means[a - da, b - db, 0], means[a, b, 1] - means[a - da, b - db, 1]
                u, v = means[a, b, 2] - means[a - da, b - db, 2], means[a, b, 3] - means[a - da, b - db, 3]
                _tally(luma, abs(y))
                _tally(chroma, np.sqrt(u * u + v * v))
                _tally(counts, abs(here - before) / (here + before))
                if after:
                    z, y = z - means[a + da, b + db, 0] + means[a, b, 0], y - means[a + da, b + db, 1] + means[a, b, 1]
                    u, v = u - means[a + da, b + db, 2] + means[a, b, 2], v - means[a + da, b + db, 3] + means[a, b, 3]
                    _tally(luma_bends, abs(y))
                    _tally(chroma_bends, np.sqrt(u * u + v * v))
                    _tally(depth_bends, abs(z))
    _summarise(luma, _LUMA, out[0:3])
    _summarise(chroma, _CHROMA, out[3:6])
    _summarise(depth_bends, _DEPTH, out[6:9])
    out[9], out[10] = 2.5 * _log_ratio(luma_bends, luma, _LUMA), 2.5 * _log_ratio(chroma_bends, chroma, _CHROMA)
    out[11] = 1.5 * _log_ratio(chroma, luma, _LUMA) + 0.8
    out[12], out[13] = 8 * counts[1] / max(counts[0], 1) - 1.5, 5 * np.sqrt(gaps / max(enclosed, 1)) - 0.5
    out[14], out[15] = 4 * luma[0] / (2 * side * (side - 1)) - 2.5, 8 * np.sqrt(_holes(sums, side)) / side


@numba.njit
def _holes(sums: np.ndarray, side: int) -> int:
    """How many empty pixels have filled ones on all four sides, however far."""
    rows, columns = np.zeros(side, np.int64), np.zeros(side, np.int64)  # a bit for each filled pixel
    for a in range(side):
        for b in range(side):
            if sums[a, b, 0]:
                rows[a] |= 1 << b
                columns[b] |= 1 << a
    holes = 0
    for a in range(side):
        for b in range(side):
            if not sums[a, b, 0] and rows[a] >> b and columns[b] >> a:
                holes += rows[a] % (1 << b) > 0 and columns[b] % (1 << a) > 0
    return holes


@numba.njit(fastmath=True)
def _halve(sums: np.ndarray, side: int) -> None:
    """In place, into the top left corner."""
    for a in range(0, side, 2):
        for b in range(0, side, 2):
            for c in range(5):
                sums[a // 2, b // 2, c] = sums[a, b, c] + sums[a + 1, b, c] + sums[a, b + 1, c] + sums[a + 1, b + 1, c]


@numba.njit(fastmath=True, error_model="numpy")
def _normal(xyz: np.ndarray, rows: np.ndarray, place: np.ndarray) -> tuple[float, float, float]:
    """Of the plane that fits best: the covariance's adjugate, squared a few times, projects onto it."""
    sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
    for i in rows:
        x, y, z = xyz[i, 0] - place[0], xyz[i, 1] - place[1], xyz[i, 2] - place[2]
        sx, sy, sz = sx + x, sy + y, sz + z
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    n, ridge = len(rows), 1e-4 * (xx + yy + zz) + 1e-12
    xx, yy, zz = xx - sx * sx / n + ridge, yy - sy * sy / n + ridge, zz - sz * sz / n + ridge
    xy, xz, yz = xy - sx * sy / n, xz - sx * sz / n, yz - sy * sz / n
    diagonal = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    xy, xz, yz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - yz * xx
    xx, yy, zz = diagonal
    for _ in range(4):
        trace = xx + yy + zz
        xx, yy, zz, xy, xz, yz = xx / trace, yy / trace, zz / trace, xy / trace, xz / trace, yz / trace
        diagonal = xx * xx + xy * xy + xz * xz, xy * xy + yy * yy + yz * yz, xz * xz + yz * yz + zz * zz
        xy, xz, yz = xx * xy + xy * yy + xz * yz, xx * xz + xy * yz + xz * zz, xy * xz + yy * yz + yz * zz
        xx, yy, zz = diagonal
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = np.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


@numba.njit(inline="always")
def _yuv_of(rgb: np.ndarray, i: int) -> tuple[float, float, float]:
    red, green, blue = np.float32(rgb[i, 0]), np.float32(rgb[i, 1]), np.float32(rgb[i, 2])
    return (
        _YUV[0, 0] * red + _YUV[0, 1] * green + _YUV[0, 2] * blue,
        _YUV[1, 0] * red + _YUV[1, 1] * green + _YUV[1, 2] * blue,
        _YUV[2, 0] * red + _YUV[2, 1] * green + _YUV[2, 2] * blue,
    )


@numba.njit(inline="always")
def _tally(tally: np.ndarray, size: float) -> None:
    """Add to a count, and to the sum of the sizes, of their squares and of their roots; and keep the largest."""
    tally[0] += 1
    tally[1] += size
    tally[2] += size * size
    tally[3] += np.sqrt(np.float32(size))
    tally[4] = max(tally[4], size)


@numba.njit(fastmath=True, error_model="numpy")
def _summarise(tally: np.ndarray, floor: float, out: np.ndarray) -> None:
    """The mean size; how far a few large ones stand out; and how many are near zero."""
    count = max(tally[0], 1)
    mean = tally[1] / count + floor
    out[0] = 0.8 * np.log(mean / floor) - 2.2
    out[1] = 4 * np.log((np.sqrt(tally[2] / count) + floor) / mean) - 1.2
    out[2] = 4 * np.log(mean / ((tally[3] / count) ** 2 + floor)) - 1


@numba.njit(inline="always")
def _log_ratio(first: np.ndarray, second: np.ndarray, floor: float) -> float:
    return np.log((first[1] / max(first[0], 1) + floor) / (second[1] / max(second[0], 1) + floor))
