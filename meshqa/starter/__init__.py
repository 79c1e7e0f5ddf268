"""The model that ships with the package. README.md is its card; `python -m tools.mesh_starter build` refits it."""
