"""The fitted parameters of the distortion map and of its score. `tools.reference_calibration` writes them."""

from functools import cache
from pathlib import Path

from pydantic import PositiveFloat

from pitqmm.common.settings import Settings
from pitqmm.render.settings import RenderSettings

CALIBRATION_PATH = Path(__file__).with_name("calibration.json")


class Parameters(Settings):
    """Weights are in units of distortion, of which 1 gives the middle of the scale. Thresholds are in 8-bit levels."""

    structure_weight: PositiveFloat = 2.0
    """Of the local error relative to the local contrast, in colour and in shading."""
    detail_loss_weight: PositiveFloat = 5.0
    """Of the contrast that the version lacks."""
    sparsity_weight: PositiveFloat = 2.0
    """Of the cubed logarithm of the growth of the splats."""
    colour_threshold: PositiveFloat = 2.0
    """The standard deviation at which an error on a plain colour has half of its full effect."""
    shading_threshold: PositiveFloat = 5.0
    """The same for an error in the shading of a flat surface."""
    steepness: PositiveFloat = 2.0
    """The exponent of the logistic curve from pooled distortion to the score."""


class Calibration(Settings):
    format_version: int = 1
    render: RenderSettings
    parameters: Parameters
    credits: tuple[str, ...]


@cache
def load_calibration() -> Calibration:
    return Calibration.read(CALIBRATION_PATH)
