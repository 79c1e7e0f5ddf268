"""Run as `python -m tools.mesh_starter build`."""

import sys

from pitqmm.common.terminal import dispatch

sys.exit(dispatch("mesh_starter", "Rebuild the shipped mesh networks.", {"build": "tools.mesh_starter.build"}, None))
