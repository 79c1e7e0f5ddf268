"""What the heat maps of clouds and of meshes share: their options, their files' names and their colours."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pitqmm.common.errors import PitqmmError

if TYPE_CHECKING:
    import numpy as np


def add_heatmap_options(parser: argparse.ArgumentParser, measure: str) -> None:
    """`measure` is what the colours show, in one word."""
    parser.add_argument(
        "--heatmap",
        type=Path,
        metavar="F.ply|DIR",
        help=f"also write a copy coloured by local {measure}; a folder gets NAME.{measure}.ply for each file",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace heat maps that were edited, or are not pitqmm's"
    )


def plan_heatmap_paths(files: Sequence[Path], target: Path | None, measure: str) -> dict[Path, Path]:
    """Map each file to the path of its heat map, given the value of `--heatmap`. Pass the paths to `check_outputs`."""
    if target is None:
        return {}
    is_single_file = target.suffix.lower() == ".ply"
    if not is_single_file and target.is_file():
        raise PitqmmError(f"{target}: a heat map is a PLY file; give --heatmap a new name in .ply, or a directory")
    outputs = {file: target if is_single_file else target / f"{file.stem}.{measure}.ply" for file in files}
    sources: dict[str, Path] = {}
    for file, output in outputs.items():
        if (source := sources.setdefault(output.name.casefold(), file)) != file:
            remedy = "give --heatmap a directory" if is_single_file else "use a separate run and directory for each"
            raise PitqmmError(f"{output}: it would be the heat map of both {source} and {file}; {remedy}")
    return outputs


def heat_colours(heat: "np.ndarray") -> "np.ndarray":
    """(n, 3) uint8 for (n,) floats, from dark purple at 0 to yellow at 1."""
    from matplotlib import colormaps

    return colormaps["viridis"](heat, bytes=True)[:, :3]
