import json
import tempfile

import pytest

from pitqmm.data.datasets import CAPTION_CLOUDS, CAPTION_RECORDS


@pytest.fixture(autouse=True)
def _keep_lists_of_missing_clouds_in_the_test(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def place():
    """Make empty files: loading a dataset finds its clouds, but doesn't open them."""

    def place(root, names):
        paths = [root / name for name in names]
        for folder in {path.parent for path in paths}:
            folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.touch()

    return place


@pytest.fixture
def captioned(place):
    def captioned(root, object_ids, **further):
        place(root, {f"{CAPTION_CLOUDS}/{object_id}_8192.npy" for object_id in object_ids})
        turns = [{"from": "human", "value": "<point>\nWhat is this?"}, {"from": "gpt", "value": "A café chair."}]
        records = [{"object_id": object_id, "conversations": turns, **further} for object_id in object_ids]
        (root / CAPTION_RECORDS).write_text(json.dumps(records))

    return captioned
