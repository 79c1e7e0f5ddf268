"""Resolution of pretrained files in a local directory or in a repository on the Hugging Face Hub."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Self

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import disk_fault
from pitqmm.model.config import ModelConfig


class Source:
    """A directory, or `owner/name` with an optional `@revision`. Files in the Hub cache need no network access."""

    def __init__(self, name: str) -> None:
        self.name, self._directory = name, Path(name).expanduser()
        self._repository: str | None = None
        self._revision: str | None = None
        if not self._directory.is_dir():
            repository, _, revision = name.partition("@")
            try:
                validate_repo_id(repository if "/" in repository else "")
            except HFValidationError:
                raise PitqmmError(f"{name}: no such directory, and not a Hub id such as 'owner/name'") from None
            self._repository, self._revision = repository, revision or None

    @classmethod
    def split_file_reference(cls, reference: str) -> tuple[Self, str]:
        """Split `reference`, a path or a Hub id followed by a file name, into the source and the file name."""
        return cls(Path(reference).parent.as_posix()), Path(reference).name

    @property
    def pinned_name(self) -> str:
        """The absolute path of the directory, or the Hub id with the commit hash of the last resolved file."""
        return f"{self._repository}@{self._revision}" if self._repository else str(self._directory.resolve())

    def require(self, *filenames: str) -> Path:
        """Return the path of the first of `filenames` that is on disk, or otherwise of the first that downloads."""
        local_paths = (self._directory / filename for filename in filenames)
        candidates: Iterable[object] = (str(path) for path in local_paths if path.is_file())
        if repository := self._repository:
            cached_paths = (hub.try_to_load_from_cache(repository, name, revision=self._revision) for name in filenames)
            candidates = chain(cached_paths, (self._download_file(repository, name) for name in filenames))
        if not (path := next((Path(candidate) for candidate in candidates if isinstance(candidate, str)), None)):
            raise PitqmmError(f"{self.name}: has no {' or '.join(filenames)}")
        self._revision = path.parent.name
        return path

    def _download_file(self, repository: str, filename: str) -> str | None:
        try:
            return hub.hf_hub_download(repository, filename, revision=self._revision)
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the HTTP client, its proxy setup and the Xet downloader share no base class
            if message := disk_fault(error):
                raise PitqmmError(
                    f"{hub.constants.HF_HUB_CACHE}: cannot store {self.name}: {message} "
                    "(set HF_HUB_CACHE to use another directory)"
                ) from None
            cause = str(error).strip().partition("\n")[0]
            raise PitqmmError(
                f"{self.name}: no such directory, and {filename} could not be downloaded from the Hugging Face Hub "
                f"({type(error).__name__}: {cause}); check the name, the network and any proxy, or specify a directory"
            ) from None


def check_pretrained(
    config: ModelConfig,
    backbone_option: str = "model.backbone=DIR",
    point_encoder_option: str = "model.point_encoder.weights=FILE",
) -> None:
    """Raise if a pretrained file of `config` is unavailable. The message suggests the corresponding option."""
    option = backbone_option
    try:
        Source(config.backbone).require("config.json")
        if config.recipe.patches and config.point_encoder.weights:
            option = point_encoder_option
            source, filename = Source.split_file_reference(config.point_encoder.weights)
            source.require(filename)
    except PitqmmError as error:
        raise PitqmmError(f"{error}. If the weights have another path, specify it with {option}") from None
