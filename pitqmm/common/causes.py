"""The causes of a low score that are told apart in a point cloud, in the words that users see."""

SPARSE = "too sparse"
COARSE_GRID = "coarse grid"
GEOMETRY_NOISE = "geometry noise"
SHAPE_COMPRESSION = "shape compression"
HOLES = "holes"
OUTLIERS = "outliers"
COLOUR_NOISE = "colour noise"
COLOUR_COMPRESSION = "colour compression"
BLUR = "blurred texture"

OF_COLOUR = (COLOUR_NOISE, COLOUR_COMPRESSION, BLUR)
CAUSES = (SPARSE, COARSE_GRID, GEOMETRY_NOISE, SHAPE_COMPRESSION, HOLES, OUTLIERS, *OF_COLOUR)
"""In the order of the network's outputs."""
WITH_AMOUNTS = (GEOMETRY_NOISE, HOLES, OUTLIERS, COLOUR_NOISE)
"""Those whose amount the network estimates too: a standard deviation in radii, a share of the surface, a share of the
points, and a standard deviation in colour levels."""
