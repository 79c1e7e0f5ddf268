import errno
import os
import shutil

import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable, written_aside


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (OSError(errno.ENOSPC, "full"), "the disk is full; free some space"),
        (OSError(errno.EROFS, "read-only"), "the disk is read-only"),
        (RuntimeError(f"I/O error: {os.strerror(errno.ENOSPC)}"), "the disk is full"),
    ],
)
def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path, error, remedy):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(PitqmmError, match=f"kept.txt: {remedy}"), written_aside(path) as aside:
        aside.write_text("half")
        raise error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_checked_without_being_made(tmp_path):
    with pytest.raises(PitqmmError, match=r"out: this needs about .* free; free some space"):
        check_writable(tmp_path / "new/out", 2 * shutil.disk_usage(tmp_path).total)
    check_writable(tmp_path / "new/out", 1)
    assert not list(tmp_path.iterdir())
