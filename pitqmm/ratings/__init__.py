"""Score sheets, scales, folds and correlations. No torch."""
