import sys

import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.io import isolated
from pitqmm.io.part import Wanted

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="memory is limited only on Linux")


@pytest.mark.parametrize(
    ("body", "seconds", "cause"),
    [
        ("os.abort()", 30, "crashed"),
        ("time.sleep(60)", 0.3, "did not finish"),
        pytest.param("numpy.empty(1 << 31, 'u1')", 30, "more memory", marks=LINUX),
    ],
)
def test_a_decoder_that_fails_gives_an_error(save, tmp_path, monkeypatch, body, seconds, cause):
    path = save("failing_reader.py", f"import numpy, os, time\ndef read(path, wanted): {body}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(isolated, "_SECONDS", (seconds, 0))
    with pytest.raises(PitqmmError, match=cause):
        isolated.read_isolated("failing_reader", path, Wanted())
