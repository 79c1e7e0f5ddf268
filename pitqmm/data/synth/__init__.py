"""Labelled sets made from pristine sources."""
