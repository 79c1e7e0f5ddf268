"""Rates of encoded versions: their bitstreams, their codecs, BD-rate and the rate-quality plot."""
