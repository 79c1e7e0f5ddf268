"""The checksum that an output file carries of its own bytes, which proves that it is unedited.

A writer puts `CHECKSUM_PLACEHOLDER` wherever its format allows text: a comment, a metadata field or a cell. The
checksum is the hash of the whole file with that placeholder, and then replaces it. So it needs no sidecar file or
per-user state, and stays valid when the file is copied to another machine.
"""

import hashlib
import re
import zlib
from pathlib import Path
from typing import BinaryIO

_PREFIX, _DIGIT_COUNT = "pitqmm-", 24
CHECKSUM_PLACEHOLDER = _PREFIX + "0" * _DIGIT_COUNT
"""Must be written as uncompressed ASCII, within the first MiB of the file."""

_HEAD_SIZE = 1 << 20
_CHECKSUM_PATTERN = re.compile(f"{_PREFIX}[0-9a-f]{{{_DIGIT_COUNT}}}".encode())


def embed_checksum(path: Path) -> None:
    """Replace the file's placeholder with its checksum. A file without a placeholder is not modified."""
    with path.open("rb+") as file:
        head = file.read(_HEAD_SIZE)
        if (offset := head.find(CHECKSUM_PLACEHOLDER.encode())) >= 0:
            signed_head = _sign_head(head, offset, file)
            file.seek(0)
            file.write(signed_head)


def verify_checksum(path: Path) -> bool | None:
    """Return whether the file matches its embedded checksum, or None if it has none."""
    with path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
        match = _CHECKSUM_PATTERN.search(head)
        return _sign_head(head, match.start(), file) == head if match else None


def _sign_head(head: bytes, offset: int, remainder: BinaryIO) -> bytes:
    """Return `head` with the checksum of `head` and `remainder` at `offset`."""
    digest = hashlib.sha256(_replace_field(head, offset, CHECKSUM_PLACEHOLDER))
    while block := remainder.read(_HEAD_SIZE):
        digest.update(block)
    return _replace_field(head, offset, _PREFIX + digest.hexdigest()[:_DIGIT_COUNT])


def _replace_field(head: bytes, offset: int, value: str) -> bytes:
    result = bytearray(head)
    result[offset : offset + len(value)] = value.encode()
    if head.startswith(b"\x89PNG") and (start := head.rfind(b"tEXt", 0, offset)) > 0:  # the chunk ends with its CRC
        end = start + 4 + int.from_bytes(head[start - 4 : start])
        result[end : end + 4] = zlib.crc32(result[start:end]).to_bytes(4)
    return bytes(result)
