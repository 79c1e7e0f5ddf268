"""Features at the scale of a triangle. Models of release 0.1 rest on them, so their values must not change."""
