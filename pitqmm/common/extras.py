"""Libraries that come with an extra, imported at first use."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from pitqmm.common.errors import PitqmmError


def require_extra(module: str, extra: str) -> None:
    """Unless `module` is installed, say which of the extras in pyproject.toml installs it. Nothing is imported."""
    if not find_spec(module):
        raise PitqmmError(
            f'this needs {module}, from the `{extra}` extra; run `pip install ".[{extra}]"` in pitqmm\'s folder'
        )


def import_extra(module: str, extra: str) -> ModuleType:
    require_extra(module, extra)
    return import_module(module)
