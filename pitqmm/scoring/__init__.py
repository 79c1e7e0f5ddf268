"""A file or an array in, a score out."""
