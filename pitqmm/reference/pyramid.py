"""Image pyramids and local moments."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True, fastmath=True)
def halve_planes(planes: np.ndarray) -> np.ndarray:
    """(channels, height / 2, width / 2) float32, filtered by [1, 3, 3, 1] / 8 with the edges repeated."""
    channel_count, height, width = planes.shape
    halved, line = np.empty((channel_count, height // 2, width // 2), np.float32), np.empty(width + 2, np.float32)
    three, scale = np.float32(3), np.float32(1 / 64)
    for channel in range(channel_count):
        for row in range(height // 2):
            a, b = planes[channel, max(2 * row - 1, 0)], planes[channel, 2 * row]
            c, d = planes[channel, 2 * row + 1], planes[channel, min(2 * row + 2, height - 1)]
            for column in range(width):
                line[column + 1] = a[column] + d[column] + three * (b[column] + c[column])
            line[0], line[width + 1] = line[1], line[width]
            for column in range(width // 2):
                outer, inner = line[2 * column] + line[2 * column + 3], line[2 * column + 1] + line[2 * column + 2]
                halved[channel, row, column] = scale * (outer + three * inner)
    return halved
