"""The table that `score --csv` writes."""

from collections.abc import Sequence
from pathlib import Path

from pitqmm.common.terminal import Record
from pitqmm.model.answers import LEVELS
from pitqmm.ratings.result_table import write_record_table
from pitqmm.scoring.results import Cause, describe_cause

_COLUMNS = (
    *("file", "score", "level", "spread", *LEVELS, "out_of_range", "error"),
    *("dropped", "main_cause", "causes", "limited_by"),
)


def write_table(path: Path, records: Sequence[Record]) -> None:
    write_record_table(_COLUMNS, path, map(_flattened, records))


def _flattened(record: Record) -> Record:
    causes = [Cause(**each) for each in record.get("causes", ())]
    in_words = {"main_cause": causes[0].name if causes else "", "causes": tuple(map(describe_cause, causes))}
    return record | record.get("probabilities", {}) | in_words
