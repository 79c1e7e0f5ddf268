"""Spatial indices and local surface fits."""
