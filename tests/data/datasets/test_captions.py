import tracemalloc

import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Item
from pitqmm.data.datasets import CAPTION_CLOUDS, CAPTION_RECORDS, load_dataset
from pitqmm.data.datasets.captions import CORRUPT


def test_records_become_items_and_corrupt_objects_are_left_out(tmp_path, captioned):
    captioned(tmp_path, ["b", "a", *CORRUPT, "b"])
    dataset = load_dataset("cap3d", tmp_path)
    items = list(dataset.items)
    assert (dataset.description.task, dataset.description.missing) == ("caption", 0)
    assert items[0] == Item(
        "b#1", tmp_path / CAPTION_CLOUDS / "b_8192.npy", "b", question="What is this?", caption="A café chair."
    )
    assert len({item.name for item in items}) == len(dataset.items) == 3
    assert list(dataset.items) == items


def test_a_missing_cloud_is_an_error_unless_the_dataset_is_partial(tmp_path, captioned):
    captioned(tmp_path, "abc")
    (tmp_path / CAPTION_CLOUDS / "b_8192.npy").unlink()
    with pytest.raises(PitqmmError, match=r"(?s)1 cloud is missing.*b_8192.npy.*--partial"):
        load_dataset("cap3d", tmp_path)
    dataset = load_dataset("cap3d", tmp_path, partial=True)
    assert ([item.content for item in dataset.items], dataset.description.missing) == (["a", "c"], 1)
    (tmp_path / CAPTION_CLOUDS / "c_8192.npy").unlink()
    with pytest.raises(PitqmmError, match="changed while"):
        list(dataset.items)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('[{"object_id": "a", "conver', "not valid JSON"), ('[{"object_id": "a"}]', "record 1"), ("{}", "no captioned")],
)
def test_broken_records_are_named(tmp_path, text, cause):
    (tmp_path / CAPTION_RECORDS).write_text(text)
    with pytest.raises(PitqmmError, match=cause):
        load_dataset("cap3d", tmp_path)


def test_memory_does_not_grow_with_the_records(tmp_path, captioned):
    def peak(count):
        captioned(tmp_path, ["a"] * count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in load_dataset("cap3d", tmp_path).items) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) * 1.5 > peak(4000)
