"""Contents, the objects that rated files show, and folds that keep each on one side.

A content is never guessed: a wrong guess would put one object in both training and test.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from pitqmm.common.errors import PitqmmError

_RULES = {"folder": r"^(.+)/", "prefix": r"([^/_.-]+)[^/]*$", "file": r"(.+)"}
Folds = tuple[tuple[str, ...], ...]
"""The test contents of each fold. A fold trains on all the other contents."""


def derived_content(rule: str, file: str, place: str) -> str:
    """The content that a `--content-from` rule finds in a path with forward slashes. `place` is its row."""
    usage = f"give {', '.join(_RULES)}, or a regular expression with the content in its one group"
    try:
        pattern = re.compile(_RULES.get(rule, rule))
    except re.error as error:
        raise PitqmmError(f"--content-from '{rule}': {error}; {usage}") from None
    if pattern.groups != 1:
        raise PitqmmError(f"--content-from '{rule}': {usage}")
    if not ((found := pattern.search(file)) and found[1]):
        raise PitqmmError(f"{place}: --content-from '{rule}' finds no content in '{file}'; {usage}")
    return found[1]


def one_spelling(contents: Sequence[str]) -> list[str]:
    """So that "Tool box" and "tool_box" are one object. The choice does not depend on the order."""
    keys = list(map(content_key, contents))
    spelling = dict(sorted(zip(keys, contents, strict=True)))
    return [spelling[key] for key in keys]


def content_key(content: str) -> str:
    """What all spellings of an object's name share. Marks count only between digits, as in `scan_1_12`."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", re.sub(r"[\W_]+", " ", folded(content)))


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def partition(contents: Iterable[str], folds: int = 5) -> Folds:
    """Deal the distinct `contents` evenly into `folds` test sets, or into one each if there are fewer.

    The shuffle sorts by a hash, so it depends neither on the input's order nor on any library's random numbers.
    """
    if folds < 1:
        raise PitqmmError(f"the number of folds must be at least 1, not {folds}")
    shuffled = sorted(set(contents), key=lambda content: hashlib.sha256(f"0/{content}".encode()).digest())
    return tuple(tuple(sorted(shuffled[fold::folds])) for fold in range(min(folds, len(shuffled))))
