"""The shipped experiment configs, as package data."""
