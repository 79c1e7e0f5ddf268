"""The ladders of G-PCC's encoder, tmc3, from release 7 on, and the detection of a tmc3's release.

The release is inferred from the options that `--help` lists, since a build without git reports no version.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pitqmm.common.errors import PitqmmError
from pitqmm.data.synth.encoders import Encoder, Program
from pitqmm.data.synth.processes import create_workspace

GPCC = "gpcc"
STUDY_ENCODERS = ("gpcc4", "gpcc6")
ENCODER = Encoder(
    about="MPEG's G-PCC encoder, tmc3",
    origin="https://github.com/MPEGGroup/mpeg-pcc-tmc13",
    arguments=(
        *("--mode=0", "--uncompressedDataPath={input}", "--compressedStreamPath={bitstream}"),
        *("--reconstructedDataPath={output}", "--outputBinaryPly=1", "{options}"),
    ),
)

# MPEG's common test conditions for solid clouds in release 23. A tmc3 gets those options that it lists.
_COMMON_OPTIONS = {
    "mergeDuplicatedPoints": 1,
    "neighbourAvailBoundaryLog2": 8,
    "intra_pred_max_node_size_log2": 6,
    "planarEnabled": 0,
}
_OCTREE_OPTIONS = {"maxNumQtBtBeforeOt": 4, "minQtbtSizeLog2": 0}
_TRISOUP_OPTIONS = {
    "sliceMaxPointsTrisoup": 1_100_000,
    "sliceMaxPoints": 1_000_000,
    "sliceMinPoints": 449_000,
    "inferredDirectCodingMode": 0,
    "trisoupQuantizationBits": 2,
    "trisoupFineRayTracingEnabled": 0,
    "trisoupImprovedEncoderEnabled": 1,
}
_COLOUR_OPTIONS = {
    "colorTransform": 1,
    "convertPlyColourspace": 1,
    "rahtPredictionSearchRange": 50_000,
    "qpChromaOffset": -2,
    "bitdepth": 8,
}
_OCTREE_RATES = ((0.125, 51), (0.25, 46), (0.5, 40), (0.75, 34), (0.875, 28), (0.9375, 22))
"""(positionQuantizationScale, qp) for r01 to r06."""
_TRISOUP_RATES = ((5, 40), (4, 34), (3, 28), (2, 22))
"""(trisoupNodeSizeLog2, qp) for r01 to r04."""
_LOSSLESS_GEOMETRY_QPS = (46, 40, 34, 28, 22, 16, 10)


class GpccCondition(NamedTuple):
    name: str
    ladder: str
    strengths: tuple[float, ...]
    options: str


class Tmc3:
    """What a program's `--help` says about it."""

    def __init__(self, program: Program, timeout: float) -> None:
        with create_workspace() as workspace:
            _, help_text = workspace.run_command([*program.command, "--help"], timeout)
        self._command = program.command[0]
        self._options = set(re.findall(r"--([\w.]+)=", help_text))
        raht_match = re.search(r"(\d): Region\s+Adaptive", help_text)
        self._raht_type = int(raht_match[1]) if raht_match else None

    def resolve_encoder_name(self, given_name: str) -> str:
        """Return the encoder whose settings suit this release: one of `STUDY_ENCODERS`, or `GPCC`.

        A program that is not recognised, such as a wrapper, is taken at its `given_name` if that names a release.
        """
        if "geometryCodec" in self._options:
            return "gpcc4"
        if "qp" in self._options and self._raht_type is not None:
            return "gpcc6" if "rahtLeafDecimationDepth" in self._options else GPCC
        if given_name in STUDY_ENCODERS:
            return given_name
        raise PitqmmError(
            f"--encoder {given_name}: the output of `{self._command} --help` is not that of tmc3 release 4, 6 or "
            f"later; build one from {ENCODER.origin}"
        )

    def list_conditions(self, has_colour: bool) -> Iterator[GpccCondition]:
        def build_condition(name: str, ladder: str, step: float, qp: int, options: dict[str, float]) -> GpccCondition:
            # tmc3 applies the options before --attribute to that attribute.
            colour = _COLOUR_OPTIONS | {"transformType": self._raht_type, "qp": qp, "attribute": "color"}
            merged = _COMMON_OPTIONS | options | (colour if has_colour else {})
            words = (f"--{key}={value}" for key, value in merged.items() if key in self._options)
            return GpccCondition(name, ladder, (step, qp) if has_colour else (step,), " ".join(words))

        for index, (scale, qp) in enumerate(_OCTREE_RATES, 1):
            options = _OCTREE_OPTIONS | {"positionQuantizationScale": scale}
            yield build_condition(f"octree_raht_r{index:02}", "octree", 1 / scale, qp, options)
        for qp in _LOSSLESS_GEOMETRY_QPS if has_colour else _LOSSLESS_GEOMETRY_QPS[:1]:
            name = f"exact_raht_qp{qp}" if has_colour else "exact"
            yield build_condition(name, "octree", 1, qp, _OCTREE_OPTIONS | {"positionQuantizationScale": 1})
        for index, (size, qp) in enumerate(_TRISOUP_RATES if "trisoupNodeSizeLog2" in self._options else (), 1):
            refinements = dict.fromkeys(("trisoupCentroidResidualEnabled", "trisoupFaceVertexEnabled"), int(size > 2))
            options = {**_TRISOUP_OPTIONS, **refinements, "trisoupNodeSizeLog2": size}
            yield build_condition(f"trisoup_raht_r{index:02}", "trisoup", size, qp, options)
