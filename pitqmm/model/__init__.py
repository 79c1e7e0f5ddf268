"""PIT-QMM. Start at `pitqmm.py`, which holds the paper's tokens, loss and score."""
