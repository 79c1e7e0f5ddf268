import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.io.read import read_cloud
from tests.io.gltf_builder import Gltf


@pytest.fixture
def gltf(tmp_path):
    return Gltf(tmp_path)


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file of the given name."""

    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def refusal():
    """The message with which a file is refused, after its name."""

    def refusal(path):
        with pytest.raises(PitqmmError) as caught:
            read_cloud(path)
        name, _, message = str(caught.value).partition(": ")
        assert name == str(path) and "\n" not in message
        return message

    return refusal
