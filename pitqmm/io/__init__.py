"""Reading and writing clouds and meshes: `read.py` and `write.py` are the ways in, and `formats` has the parsers."""
