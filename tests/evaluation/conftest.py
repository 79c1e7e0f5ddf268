import shutil

import pytest


@pytest.fixture(scope="session")
def other_shards(shards, tmp_path_factory):
    """The same clouds, as another dataset."""
    manifest = shutil.copytree(shards, tmp_path_factory.mktemp("other") / "shards") / "manifest.json"
    manifest.write_text(manifest.read_text("utf-8").replace('"synthetic"', '"other"'), "utf-8")
    return manifest.parent
