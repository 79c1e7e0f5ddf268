"""The names of the features that a model can be fitted on. `--help` needs them, so this module imports nothing."""

PAPER = ("gamma_shape", "gamma_log_scale")
"""From `gamma.py`. All the others are ours, from `learned/`."""

RELIEFS = ("relief_fine", "relief_medium", "relief_coarse")
DEFAULT = ("shape_quality", "faceting", *RELIEFS)
"""From `learned/shape.py`. They describe the visible surface, however it is cut into triangles."""

COARSE_NOTE = "coarse: the score holds if the mesh was simplified or damaged, and not if it is low-poly by design"
"""What it means where only `faceting` is unfamiliar."""

AMOUNTS = ("roughness_fine", "roughness_medium", "roughness_coarse")
VERTEX = ("damage", "roughness_gain", *AMOUNTS, "faces", "triangle_quality", "vertex_area")
STRENGTHS = ("noise", "smoothing", "quantisation", "simplification")
"""With `VERTEX`, from `learned/vertex/`."""

LINEAR = ("gamma_log_scale", "shape_quality")
"""A model takes these as they are, and the logarithms of the others."""

FEATURE_SETS = {"default": DEFAULT, "paper": PAPER, "vertex": VERTEX, "all": (*PAPER, *DEFAULT, *VERTEX, *STRENGTHS)}
