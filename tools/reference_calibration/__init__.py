"""Fitting the reference score to the subjective studies: `python -m tools.reference_calibration --help`."""
