from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm import PitqmmError, compute_bd_rate
from pitqmm.reference.rates.bitstreams import BitstreamFinder
from pitqmm.reference.rates.codec_names import name_codecs, resolve_anchor
from pitqmm.reference.rates.rate_table import RateTable
from pitqmm.reference.sequences import pair_frames

ANCHOR = [(2.0**n, 30.0 + 6 * n) for n in range(5)]


def test_bd_rate_is_the_mean_saving_over_the_shared_range():
    steeper = [(2.0**n, 30.0 + 12 * n) for n in range(4)]  # from 0 to 2 octaves cheaper, over 30 to 54 dB
    assert compute_bd_rate(ANCHOR, steeper) == (pytest.approx(-50), (30, 54))
    assert compute_bd_rate([*ANCHOR, (3, 31), (40, 54), (99, np.inf)], steeper).percent == pytest.approx(-50)


@given(st.floats(0.1, 10), st.permutations(ANCHOR), st.booleans())
def test_bd_rate_of_scaled_rates_is_the_scale(scale, curve, lower_is_better):
    anchor = np.multiply(curve, (1, -1 if lower_is_better else 1))
    result = compute_bd_rate(anchor, anchor * (scale, 1), lower_is_better=lower_is_better)
    assert result.percent == pytest.approx(100 * (scale - 1), abs=1e-6)
    assert result.shared_range == ((-54, -30) if lower_is_better else (30, 54))


@pytest.mark.parametrize(
    ("curve", "message"),
    [
        (ANCHOR[:3], "anchor has 5 and this codec 3"),
        (np.add(ANCHOR, (0, 24)), "don't overlap"),
        (np.add(ANCHOR, (0, 23.5)), "only from 53.5 to 54"),
        (np.add(ANCHOR, (0, 18)), "a range of 6 where 8 is needed"),
        ([(1 + n, 40 + n / 10) for n in range(4)], "where 1 is needed"),
        ([(0, 20), *ANCHOR], "positive"),
        ([1, 2, 3, 4], "pairs"),
    ],
)
def test_bd_rate_rejects_unusable_curves(curve, message):
    with pytest.raises(PitqmmError, match=message):
        compute_bd_rate(ANCHOR, curve)


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ("x", {"x/gpcc/r01/a.ply": "gpcc", "x/gpcc/r02/a.ply": "gpcc", "x/vpcc/a.ply": "vpcc"}),
        ("", {"x/gpcc6_r01.ply": "gpcc6", "x/a.draco_10.drc": "a.draco", "x/vpcc3.bin.ply": "vpcc", "x/r1.ply": "x"}),
        ("x", {"x/box_r06_gpcc.ply": "box_gpcc", "x/box_r06_vpcc.ply": "box_vpcc", "x/box_r05_vpcc.ply": "box_vpcc"}),
        ("", {"a_r1_h264.ply": "a_h264", "a_r1_h265_dec.ply": "a_h265", "a_gqp2_tqp4_h265.ply": "a_h265"}),
        ("", {"a_8.drc": "a.drc", "a_9.drc": "a.drc", "a_8.laz": "a.laz", "lambda_0.5_x.ply": "x"}),
        ("g/o g/t v", {"g/o/r1.ply": "g/o", "g/t/r1.ply": "g/t", "v/low.ply": "v", "v/high.ply": "v"}),
        ("", {"g/o/1.ply": "g/o", "g/o/2.ply": "g/o", "g/t/lo.ply": "g/t", "g/t/hi.ply": "g/t", "v/1.ply": "v"}),
        ("g v", {"g/r1_o.ply": "g/o", "g/r2_o.ply": "g/o", "g/r1_t.ply": "g/t", "g/r2_t.ply": "g/t", "v/1.ply": "v"}),
        ("x/q1 x/q2", {"x/q1/r1.ply": "q1", "x/q1/r2.ply": "q1", "x/q2/r1.ply": "q2", "x/q2/r2.ply": "q2"}),
        ("g/r1 g/r2 v/r1", {"g/r1/a_r1.ply": "g", "g/r2/a_r2.ply": "g", "v/r1/a_r1.ply": "v"}),
        ("g v", {f"g/a_g{first}_t{second}.ply": "g" for first in (16, 24) for second in (1, 2)} | {"v/1.ply": "v"}),
        ("", {"a_1_tmc13.ply": "a_tmc13", "a_2_tmc13.ply": "a_tmc13", "a_1_tmc2.ply": "a_tmc2", "b_0.1bpp.ply": "b"}),
        ("g/dec v/dec", {"g/dec/1.ply": "g", "v/dec/1.ply": "v"}),
        ("g/r1 g/r2 v/r1", {"g/r1/a.ply": "g", "g/r2/a.ply": "g", "v/r1/a.ply": "v"}),
        ("x", {"x/r1/gpcc.ply": "gpcc", "x/r2/gpcc.ply": "gpcc", "x/r1/vpcc.ply": "vpcc"}),
    ],
)
def test_name_codecs_groups_by_directory_and_file_name(directories, expected):
    actual = name_codecs(list(map(Path, expected)), map(Path, directories.split()))
    assert list(actual.values()) == list(expected.values())


def test_resolve_anchor_accepts_a_name_or_a_directory():
    codecs = ["gpcc/octree", "gpcc/trisoup", "vpcc"]
    assert [resolve_anchor(anchor, codecs) for anchor in ("gpcc/octree/", "trisoup", "runs/vpcc")] == codecs
    with pytest.raises(PitqmmError, match="no such codec"):
        resolve_anchor("gpcc", codecs)


@pytest.mark.parametrize(
    ("version", "expected", "unrelated"),
    [
        ("a.drc", "a.drc", "a.bin"),
        ("a.drc.ply", "a.drc", ""),
        ("a.ply", "", "a.drc ab.bin a_r2.bin"),
        ("a.gltf", "", "a.bin"),
        ("a.bin.ply", "a.bin", ""),
        ("a.ply.bin.decoded.ply", "a.ply.bin", "a.ply.bin.log"),
        ("r3.ply", "r3_y.bin r3_z.bytes", "r3.json r3.png"),
        ("r1_dec.ply", "r1_C.bin r1_F.bin r1_num_points.bin", "r10_C.bin r1_5.ply r1_5_C.bin r1.5.bin"),
        ("dec_r1.ply", "enc_r1.bin enc_r1.z.BIN", "enc_r2.bin"),
        ("r01/decoded.ply", "r01/C.bin r01/F.bin", ""),
        ("decoded.ply", "compressed.bin", "weights.bin"),
    ],
)
def test_find_files_returns_all_parts_of_a_bitstream(tmp_path, version, expected, unrelated):
    for size, name in enumerate([version, *expected.split(), *unrelated.split()], 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    assert BitstreamFinder().find_files(tmp_path / version) == [tmp_path / name for name in expected.split()]


def test_find_files_counts_a_concatenation_once_and_rejects_two_whole_bitstreams(tmp_path):
    for name, size in {"a.ply": 9, "a.bin": 5, "a_geometry.bin": 2, "a_colour.bin": 3}.items():
        (tmp_path / name).write_bytes(bytes(size))
    assert BitstreamFinder().find_files(tmp_path / "a.ply") == [tmp_path / "a.bin"]
    (tmp_path / "a.ply.bit").write_bytes(b"0")
    with pytest.raises(PitqmmError, match="move one away"):
        BitstreamFinder().find_files(tmp_path / "a.ply")


@pytest.mark.parametrize("uncertain", ["a_r1_z.dat", "a_r1_q0.bin"])
def test_find_files_rejects_a_file_that_may_be_another_part(tmp_path, uncertain):
    for name in ("a_r1.ply", "a_r1_C.bin", uncertain):
        (tmp_path / name).write_bytes(b"0")
    with pytest.raises(PitqmmError, match=f"{uncertain} may be a part"):
        BitstreamFinder().find_files(tmp_path / "a_r1.ply")


def test_a_row_of_an_unknown_codec_never_overrides_a_bitstream(tmp_path):
    (table_path := tmp_path / "rates.csv").write_text("file,codec,bits\nr01.ply,learned,8")
    (version := tmp_path / "r01.ply").touch()
    assert RateTable(table_path, {version: "gpcc"}).find_rate(version, point_count=1).bits == 8
    (tmp_path / "r01.bin").write_bytes(b"0")
    with pytest.raises(PitqmmError, match="has a bitstream of its own"):
        RateTable(table_path, {version: "gpcc"})


def read_rate(directory, text):
    (path := directory / "rates.csv").write_text(text)
    table = RateTable(path, {Path("gpcc/box_r01.ply"): "gpcc", Path("vpcc/box_r01.ply"): "vpcc"})
    rate = table.find_rate(Path("gpcc/box_r01.ply"), point_count=100)
    return rate.bits, rate.geometry_bits, rate.attribute_bits


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,bits\ngpcc/box_r01.ply,80\nvpcc/box_r01.ply,9", (80, None, None)),
        ("Results\n\nFile;Size (bytes)\nGPCC\\box_r01;10\n;\nTotal;10", (80, None, None)),
        ("method;name;bits per point\nG-PCC;box_r01.ply;0,8\nV-PCC;box_r01.ply;9,5\nx;box_r01.ply;1", (80, None, None)),
        ("codec,variant,enc.bits,enc.bits.geometry,enc.bits.colour,header bits\ngpcc,r01,80,20,50,10", (80, 20, 50)),
        ("file,bits (geometry),AttributeBytes,bit depth\ngpcc/box_r01,32,6,10", (80, 32, 48)),
        ("file,bits\n/runs/7/gpcc/box_r01.ply,80\n/runs/7/vpcc/box_r01.ply,9", (80, None, None)),
        ("file,bits\ngpcc/box_r01.bin,80", (80, None, None)),
        ("Codec,Rate,Total bits\ngpcc,R01,80\nvpcc,R01,9", (80, None, None)),
        ("file,geom_bpp,attr_bpp\ngpcc/box_r01,0.8,0", (80, 80, 0)),
    ],
)
def test_rate_table_reads_units_and_components(tmp_path, text, expected):
    assert read_rate(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,bits\nbox_r01.ply,80", "names both"),
        ("file,bits\nbox_r01.ply,80\nbox_r01.ply,9", "rows 2 and 3 both name"),
        ("file,bits\nother.ply,80", "no row names"),
        ("file,size (kB)\ngpcc/box_r01,80", "no heading names a rate"),
        ("file,bits (millions)\ngpcc/box_r01,80", "no known rate"),
        ("file,geometry bits,side bits\ngpcc/box_r01,80,8", "'side bits' is no known rate"),
        ("file,bits,total bits\ngpcc/box_r01,80,90", "could each be the total"),
        ("file,geometry bits,colour bits\ngpcc/box_r01,,80", "row 2: the geometry rate is empty"),
        ("file,bits\ngpcc/box_r01,-1", "row 2: the rate is empty, zero or negative"),
    ],
)
def test_rate_table_rejects_ambiguous_input(tmp_path, text, message):
    with pytest.raises(PitqmmError, match=message):
        read_rate(tmp_path, text)


@pytest.mark.parametrize(
    "expected",
    [
        {"d/f_1.drc": ("o/f_1.ply", "d"), "d/dec_f_10.ply": ("o/f_10.ply", "d"), "d/S2_rec_2.ply": ("o/f_2.ply", "d")},
        {"d/f_1_r01.ply": ("o/f_1.ply", "d/r01"), "d/f_1_r02.ply": ("o/f_1.ply", "d/r02")},
        {"d/a/1.ply": ("o/a/1.ply", "d"), "d/b/1.ply": ("o/b/1.ply", "d")},
    ],
)
def test_pair_frames_matches_names_and_numbers(expected):
    originals = sorted({Path(original) for original, _ in expected.values()})
    actual = pair_frames(Path("o"), originals, [*map(Path, expected), Path("d/f_3_r1.ply")])
    assert actual == {Path(version): tuple(map(Path, frame)) for version, frame in expected.items()}
