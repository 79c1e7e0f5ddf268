"""The results of `compare` and `sweep`, as terminal text and as an HTML page."""
