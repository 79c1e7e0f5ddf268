"""Prepared samples in WebDataset tars. `shards/README.md` describes the format."""
