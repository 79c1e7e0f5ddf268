import numpy as np
import pye57
import pytest
from pye57 import libe57

from pitqmm.io.read import read_cloud

CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
COLOUR = ("colorRed", "colorGreen", "colorBlue")


def write_fields(path, names, rows, colour_limit=None):
    """pye57's own writer knows neither spherical coordinates nor deep colours."""
    with pye57.E57(str(path), "w") as e57:
        file = e57.image_file
        scan, prototype, limits = (libe57.StructureNode(file) for _ in range(3))
        columns, buffers = np.array(rows, float).T.copy(), libe57.VectorSourceDestBuffer()
        for name, column in zip(names, columns, strict=True):
            prototype.set(name, libe57.FloatNode(file, 0.0))
            buffers.append(libe57.SourceDestBuffer(file, name, column, len(rows), True, True))
        if colour_limit:
            for name in COLOUR:
                limits.set(f"{name}Maximum", libe57.IntegerNode(file, colour_limit))
            scan.set("colorLimits", limits)
        scan.set("points", points := libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True)))
        e57.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(len(rows))
        writer.close()
    return path


def test_scans_are_joined_in_their_poses(tmp_path):
    scan = dict(zip(CARTESIAN, np.array([[1.0, 0, 0], [0, 2, 0]]).T.copy(), strict=True))
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(scan)
        quarter_turn = np.sqrt([0.5, 0, 0, 0.5])
        file.write_scan_raw(scan, rotation=quarter_turn, translation=np.array([5e6, 0, 0.001]))
    expected = [[1, 0, 0], [0, 2, 0], [5e6, 1, 0.001], [5e6 - 2, 0, 0.001]]
    np.testing.assert_allclose(read_cloud(tmp_path / "a.e57").xyz, expected, rtol=0, atol=1e-8)


def test_spherical_coordinates_and_invalid_points(tmp_path):
    names = ("sphericalRange", "sphericalAzimuth", "sphericalElevation", "sphericalInvalidState")
    cloud = read_cloud(
        write_fields(tmp_path / "a.e57", names, [[2, np.pi / 2, 0, 0], [3, 0, np.pi / 2, 0], [0, 0, 0, 2]])
    )
    np.testing.assert_allclose(cloud.xyz, [[0, 2, 0], [0, 0, 3]], atol=1e-12)
    assert cloud.dropped == 1


@pytest.mark.parametrize(("top", "limit"), [(255, 255), (4095, 4095), (65535, None), (1, 1), (255, 65535)])
def test_colour_depths(tmp_path, top, limit):
    path = write_fields(tmp_path / "a.e57", CARTESIAN + COLOUR, [[1, 2, 3, top, 0.4 * top, 0]], limit)
    assert read_cloud(path).rgb.tolist() == [[255, 102, 0]]
