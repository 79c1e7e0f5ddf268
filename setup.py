"""Package discovery. The top-level `configs` folder is installed as `pitqmm.configs`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["pitqmm*", "meshqa*"]), "pitqmm.configs"],
    package_dir={"pitqmm.configs": "configs"},
    package_data={
        "": ["*.json", "*.md", "*.safetensors", "py.typed"],
        "pitqmm.report": ["templates/*.html", "templates/*.css", "templates/*.js"],
        "pitqmm.scoring.starter": ["*/*.json", "*/*.safetensors"],
    },
)
