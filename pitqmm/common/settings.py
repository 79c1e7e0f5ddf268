"""The base of everything that is validated from JSON: configs, manifests and model descriptions."""

import difflib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import write_text

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
"""A path in a config, where no shell expands `~`."""
_REWORDED = {"tuple_type": 'expected a JSON list, such as [1,2] or ["a","b"] (in single quotes, in a shell)'}


class Settings(BaseModel):
    """Immutable values. Unknown keys and wrong types are errors that name the key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    ADDED_KEYS: ClassVar[tuple[str, ...]] = ()
    """Keys that release 0.1 lacked. Each one's default must do what was done without it."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key, cls.model_fields, n=1)
                hint = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint}")
            if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float, int | None):
                raise ValueError(f"'{key}' must be a number, not {json.dumps(value)}")
        return values

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        """Validate `values`, naming `source` and each wrong key on failure."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                cause = _REWORDED.get(fault["type"], fault["msg"].removeprefix("Value error, "))
                faults.append(f"{'.'.join(map(str, fault['loc']))}: {cause}" if fault["loc"] else cause)
            raise PitqmmError(f"{source}: {'; '.join(faults)}") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load a JSON file. If the class has a `format_version`, a file from a later release is refused as such."""
        values = read_json(path)
        if field := cls.model_fields.get("format_version"):
            version = values.get("format_version")
            if isinstance(version, int) and version > field.default:
                raise PitqmmError(f"{path}: format version {version} is from a later release; upgrade pitqmm")
        return cls.parse(values, path)

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")

    def identity(self) -> dict[str, Any]:
        """The JSON values to hash. An added key counts only away from its default, so stored hashes stay valid."""
        values = self.model_dump(mode="json")
        for key, value in self:
            if isinstance(value, Settings):
                values[key] = value.identity()
            if key in self.ADDED_KEYS and value == type(self).model_fields[key].default:
                del values[key]
        return values

    def differences(self, other: "Settings") -> list[str]:
        """Each value that differs, as `dotted.key: ours, not theirs`."""
        return list(_differences(self.model_dump(mode="json"), other.model_dump(mode="json"), ()))


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file."""
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise PitqmmError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise PitqmmError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise PitqmmError(f"{path}: expected a JSON object")
    return values


def digest(*values: Any) -> str:
    """A short, stable hash of settings and plain JSON values."""
    text = json.dumps(values, sort_keys=True, default=Settings.identity)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _differences(ours: Any, theirs: Any, keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), (*keys, key))
    elif ours != theirs:
        yield f"{'.'.join(keys)}: {json.dumps(ours)}, not {json.dumps(theirs)}"
