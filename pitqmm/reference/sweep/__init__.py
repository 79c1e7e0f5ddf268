"""The search for the smallest encoding of a cloud or a mesh that reaches a score."""
