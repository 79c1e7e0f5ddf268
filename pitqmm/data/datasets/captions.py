"""Captioned clouds in PointLLM's Cap3D layout. The records are streamed, since there are 660,000 of them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ijson

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Dataset, Description, Item, count_missing

CAPTION_CLOUDS_DIRECTORY = "8192_npy"
"""The directory of `<object_id>_8192.npy` files."""
CAPTION_RECORDS_FILE = "PointLLM_brief_description_660K_filtered.json"

CORRUPT_OBJECT_IDS = frozenset({"6760e543e1d645d5aaacd3803bcae524", "b91c0711149d460a8004f9c06d3b7f38"})
"""Objects of the published set whose colours are corrupt."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _StreamedItems:
    root: Path
    item_count: int
    partial: bool

    def __len__(self) -> int:
        return self.item_count

    def __iter__(self) -> Iterator[Item]:
        item_count = 0
        for object_id, item in _read_items(self.root):
            if object_id not in CORRUPT_OBJECT_IDS and (not self.partial or item.path.is_file()):
                item_count += 1
                yield item
        if item_count != self.item_count:
            raise PitqmmError(f"{self.root}: the dataset changed while it was being read; run the command again")


def load_cap3d(root: Path, partial: bool) -> Dataset:
    hint = (
        f"From https://huggingface.co/datasets/RunsenXu/PointLLM, download {CAPTION_RECORDS_FILE} and "
        "Objaverse_660K_8192_npy_split_a* (the parts of one tar.gz of about 77 GB), and unpack them so that "
        f"{root} contains the JSON file and {CAPTION_CLOUDS_DIRECTORY}/, or pass their directory as --root."
    )
    return load_captions("cap3d", root, partial, hint)


def load_captions(name: str, root: Path, partial: bool, hint: str) -> Dataset:
    """Validate every record and the existence of its cloud in one pass, in constant memory."""
    if not (root / CAPTION_RECORDS_FILE).is_file():
        raise PitqmmError(f"{root}: {CAPTION_RECORDS_FILE} not found. {hint}")
    present_count = 0

    def iterate_missing_files() -> Iterator[str]:
        nonlocal present_count
        for object_id, item in _read_items(root):
            if object_id in CORRUPT_OBJECT_IDS:
                log.info("%s: skipping %s, whose published colours are corrupt", name, object_id)
            elif item.path.is_file():
                present_count += 1
            else:
                yield f"{CAPTION_CLOUDS_DIRECTORY}/{item.path.name}"

    missing_count = count_missing(iterate_missing_files(), root, partial, hint)
    if not present_count:
        raise PitqmmError(f"{root}: there are no captioned clouds. {hint}")
    description = Description(name=name, task="caption", labels="captions", missing=missing_count)
    return Dataset(description, _StreamedItems(root.absolute(), present_count, partial=missing_count > 0))


def _read_items(root: Path) -> Iterator[tuple[str, Item]]:
    path, clouds_directory = root / CAPTION_RECORDS_FILE, root / CAPTION_CLOUDS_DIRECTORY
    for record_number, record in enumerate(read_records(path), 1):
        match record:
            case {
                "object_id": str(object_id),
                "conversations": [{"from": "human", "value": str(question)}, {"from": "gpt", "value": str(caption)}],
            }:
                # An object can have several records; `record_number` makes the name unique in constant memory.
                item = Item(
                    name=f"{object_id}#{record_number}",
                    path=clouds_directory / f"{object_id}_8192.npy",
                    content=str(record.get("content", object_id)),
                    question=question.replace("<point>", "").strip(),
                    caption=caption.strip(),
                )
                yield object_id, item
            case _:
                raise PitqmmError(
                    f"{path}, record {record_number}: expected 'object_id', and 'conversations' with one turn from "
                    "'human' and one from 'gpt'; correct or delete the record"
                )


def read_records(path: Path) -> Iterator[Any]:
    """Stream the elements of the JSON array at `path`."""
    try:
        with path.open("rb") as stream:
            yield from ijson.items(stream, "item", use_float=True)
    except OSError as error:
        raise PitqmmError(f"{path}: {error.strerror}") from None
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise PitqmmError(f"{path}: not valid JSON ({cause}); if it is truncated, download it again") from None
