"""The documented import path of the full-reference PSNRs, which are implemented in `pitqmm.reference`."""

from pitqmm.reference.original import Original, compare
from pitqmm.reference.psnr import Comparison

__all__ = ["Comparison", "Original", "compare"]
