"""Reading, rendering and sampling clouds. NumPy and Numba; no torch."""
