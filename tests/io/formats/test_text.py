import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.io.read import read_cloud

XYZ = [[0.5, -2.25, 1000.125], [4.5, 5.75, -6.5], [5648349.895, 8.5, 9.25]]
RGB = [[255, 0, 10], [20, 30, 40], [50, 60, 70]]
NORMALS = [[0.6, 0, -0.8], [0, 1, 0], [0.8, 0.6, 0]]
INTENSITY, ALPHA = [[7], [200], [90]], [[255]] * 3


def table(*columns, delimiter=" ", end="\n"):
    return "".join(delimiter.join(str(v) for cells in row for v in cells) + end for row in zip(*columns, strict=True))


CSV = table(XYZ, RGB, delimiter=",")
SAME = {
    "plain.xyz": table(XYZ, RGB),
    "padded.xyz": "  " + table(XYZ, RGB, delimiter=" \t ", end=" \r\n\r\n"),
    "tabs-and-spaces.xyz": table(XYZ, RGB).replace(" ", "\t", 3),
    "unended.txt": table(XYZ, RGB, end="\r").strip(),
    "comments.xyz": "# made 1 2 3\n" + table(XYZ, RGB) + "# end\n",
    "title.xyz": "Scan 3 of 12 on 5 May\n" + table(XYZ, RGB),
    "cloudcompare.asc": "//X Y Z R G B Intensity\n3\n" + table(XYZ, RGB, INTENSITY),
    "alpha.xyz": table(XYZ, RGB, ALPHA),
    "float-intensity.xyz": table(XYZ, [[0.5], [0.1], [0.2]], RGB),
    "normals-last.xyz": table(XYZ, RGB, NORMALS),
    "normals-first.xyz": table(XYZ, NORMALS, RGB),
    "unit.xyzrgb": table(XYZ, np.divide(RGB, 255).round(4)),
    "sixteen.xyz": table(XYZ, np.multiply(RGB, 257)),
    "commas.xyz": table(XYZ, RGB).replace(".", ","),
    "leica.pts": "3\n" + table(XYZ, INTENSITY, RGB),
    "scans.pts": "1\n" + table(XYZ, INTENSITY, RGB).replace("\n", "\n2\n", 1),
    "excel.csv": "\ufeffSurvey,,,,,\n,,,,,\nX [m],Y [m],Z [m],Red,Green,Blue\n" + CSV + ",,,,,\n",
    "spaced.csv": "x, y, z, r, g, b\n" + table(XYZ, RGB, delimiter=", "),
    "german.csv": "x;y;z;r;g;b;\n" + table(XYZ, RGB, delimiter=";", end=";\n").replace(".", ","),
    "quoted.csv": '"' + table(XYZ, RGB, delimiter='"|"', end='"\n"').replace(".", ",").replace("|", ",")[:-1],
    "reordered.tsv": "r\tg\tb\tnote\tx\ty\tz\n" + table(RGB, [["a wall"], [""], ["b"]], XYZ, delimiter="\t"),
    "labels.csv": "x,y,z,r,g,b,note\n" + table(XYZ, RGB, [['"a, b"'], ["c"], [""]], delimiter=","),
    "pandas.csv": ",0,1,2,3,4,5\n" + table([[0], [1], [2]], XYZ, RGB, delimiter=","),
    "joined.csv": "x,y,z,r,g,b\n" + CSV.replace("\n", "\nx,y,z,r,g,b\n", 1),
}


@pytest.mark.parametrize("name", SAME)
def test_ways_to_save_one_cloud(save, name):
    cloud = read_cloud(save(name, SAME[name]))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == (XYZ, RGB)


@pytest.mark.parametrize("extra", [[[]] * 3, INTENSITY, NORMALS, [[0, 0, 0]] * 3])
def test_other_columns_are_not_colours(save, extra):
    cloud = read_cloud(save("a.xyz", table(XYZ, extra)), normals=True)
    assert cloud.xyz.tolist() == XYZ and cloud.rgb is None
    assert cloud.normals.tolist() == NORMALS if extra is NORMALS else cloud.normals is None


@pytest.mark.parametrize("header", ["", "x,y,z,r,g,b\n"])
@pytest.mark.parametrize("gap", ["nan", "", "NA", "-inf"])
def test_points_with_gaps_are_dropped_and_counted(save, header, gap):
    cloud = read_cloud(save("a.csv", f"{header}{gap},1,1,9,9,9\n{CSV}"))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist(), cloud.dropped) == (XYZ, RGB, 1)


REFUSED = {
    "cut.xyz": (table(XYZ, RGB)[:-5], "truncated: line 3"),
    "cut.csv": (CSV[:-3], "truncated: line 3"),
    "cut-number.xyz": ("".join(f"1.5 2.5 {i / 8:.4f}\n" for i in range(20))[:-3], "truncated"),
    "short.pts": ("4\n" + table(XYZ), "truncated: it promises 4 points"),
    "short.xyz": ("4\n" + table(XYZ), "truncated: it promises 4 points"),
    "ragged.xyz": (table(XYZ) + "1 2 3 4\n", "line 4 has 4 values"),
    "broken-first.xyz": ("1 2\n" + table(XYZ), "line 1"),
    "word.csv": (CSV.replace("5.75", "five"), "line 2 has 'five'"),
    "error-cell.csv": (CSV.replace("4.5", "#N/A"), "line 2 has '#N/A'"),
    "stray-colour.csv": (CSV.replace(",30,", ",300,"), "colours reach 300"),
    "missing-colour.csv": (CSV.replace(",30,", ",,"), "lack their colour"),
    "flat.csv": ("x,y,r,g,b,a\n" + CSV, "no z"),
    "two-colours.csv": ("x,y,z,r,g,a\n" + CSV, "no blue"),
    "scores.csv": ("name,mos,std,ci\na.ply,3.5,0.4,0.1\n", "names no x, y and z"),
    "which-colours.xyz": (table(XYZ, INTENSITY, RGB), "column 4 or 5"),
    "numbered.xyz": (table([[1], [2], [3]], XYZ), "row number"),
    "thousands.tsv": ("1,234\t5\t6\n", "decimals or thousands"),
    "prose.txt": ("Dear reader\n", "no line with numbers"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause(save, refusal, name):
    text, cause = REFUSED[name]
    assert cause in refusal(save(name, text))


RNG = np.random.default_rng(0)
SCAN, PAINT = RNG.random((40, 3)).round(4), RNG.integers(256, size=(40, 3))
VOXELS, COUNT = RNG.integers(200, size=(40, 3)), np.arange(40)
LIDAR = np.column_stack([RNG.integers(256, size=40), RNG.integers(1, 4, 40), RNG.choice([1, 2, 6, 18], 40)])
DOUBTFUL = {
    "index,x,y,z": (COUNT * 3 + 5, SCAN),
    "index,x,y,z,r,g,b": (COUNT[::-1], VOXELS, PAINT),
    "index,x,y,z,a,b": (COUNT, VOXELS, PAINT[:, :2]),
    "time,x,y,z": (COUNT / 7, SCAN),
    "row,column,x,y,z": (COUNT % 8, COUNT // 8, SCAN),
    "row,column,x,y,z,intensity": (COUNT % 8, COUNT // 8, SCAN, SCAN[:, 0]),
    "row column x y z red green blue": (COUNT % 8, COUNT // 8, SCAN - 0.5, PAINT),
    "x,y,z": (SCAN, LIDAR),
    "x,y,z,_": (SCAN, LIDAR * [200, 1, 1]),
    "x,y,z,intensity": (SCAN, LIDAR / [255, 1, 1]),
    "X,Y,Z,intensity,return,returns": (SCAN, SCAN[:, 0], np.ones((40, 2))),
    "x,y,z,intensity,r,g,b": (SCAN, LIDAR[:, 0], PAINT),
}


@pytest.mark.parametrize("suffix", [".xyz", ".npy"])
@pytest.mark.parametrize("columns", DOUBTFUL)
def test_doubtful_columns_are_refused_until_they_are_named(tmp_path, refusal, columns, suffix):
    numbers, path = np.column_stack(DOUBTFUL[columns]), tmp_path / f"a{suffix}"
    (np.save if suffix == ".npy" else np.savetxt)(path, numbers)
    assert "--columns" in refusal(path)
    cloud, names = read_cloud(path, columns=columns), columns.lower().replace(",", " ").split()
    np.testing.assert_array_equal(cloud.xyz, numbers[:, names.index("x") :][:, :3])
    np.testing.assert_array_equal(cloud.rgb, PAINT if {"r", "red"} & set(names) else None)


GRID = np.column_stack([COUNT // 8, COUNT % 8, SCAN[:, 2]])


@pytest.mark.parametrize("xyz", [SCAN, VOXELS, VOXELS[np.argsort(VOXELS[:, 0])], GRID])
@pytest.mark.parametrize("alpha", [0, 1])
def test_voxels_and_grids_with_colours_need_no_names(save, xyz, alpha):
    cloud = read_cloud(save("a.xyz", table(xyz, PAINT, [[255] * alpha] * 40)))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == (xyz.tolist(), PAINT.tolist())


@given(st.permutations(["x", "y", "z", "r", "g", "b", "label"]), st.sampled_from(["", "p,q,s,t,u,v,w\n"]))
def test_columns_in_any_order(tmp_path_factory, names, header):
    values = dict(zip(["x", "y", "z", "r", "g", "b", "label"], [*SCAN.T, *PAINT.T, ["wall"] * 40], strict=True))
    path = tmp_path_factory.mktemp("order") / "a.csv"
    path.write_text(header + table(zip(*(values[name] for name in names), strict=True), delimiter=","))
    cloud = read_cloud(path, columns=names)
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == (SCAN.tolist(), PAINT.tolist())


@pytest.mark.parametrize(
    ("columns", "cause"),
    [("x,y", "no z"), ("x,y,z,r,gren,b", "no green"), ("i,x,y,z,r,g,b", "7 names"), ("z,y,x", "otherwise")],
)
def test_wrong_names_are_refused(save, columns, cause):
    with pytest.raises(PitqmmError, match=cause):
        read_cloud(save("a.csv", "x,y,z,r,g,b\n" + CSV), columns=columns)


def test_colmap_points(save):
    header = "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n# Number of points: 3\n"
    rows = table([[5], [8], [11]], XYZ, RGB, [[0.7, 1, 5], [0.2], [0.1, 1, 5, 2, 9]])
    cloud = read_cloud(save("points3D.txt", header + rows))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == (XYZ, RGB)
