"""Dataset definitions, synthetic sets and shards."""
