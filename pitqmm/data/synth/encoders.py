"""Running the external encoders that the user names, and keeping what they made."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import written_aside
from pitqmm.common.settings import Settings, digest
from pitqmm.data.synth.processes import Workspace, create_workspace
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_cloud
from pitqmm.io.write import write_ply

_FEWEST_BITS_FOR_A_COPY = 0.1  # a point; lossless coders need about 1 for a dense cloud's positions alone


class Encoder(Settings):
    """How a study calls one. The user gives the program."""

    about: str
    origin: str
    arguments: tuple[str, ...]
    """`{input}` is a PLY file, `{bitstream}` the compressed one, `{output}` the decoded PLY, and `{options}` stands for
    a condition's. Without `{output}`, the bitstream is read as a cloud."""
    suffix: str = ".bin"
    """Of the bitstream."""
    entropy_arguments: tuple[str, ...] = Field(default=(), repr=False)
    """Appended arguments that change the bitstream but not the decoded cloud. They are not in the repr, which stored
    sets hash, so changing them invalidates only the cached bitstreams."""

    def arguments_with(self, options: str) -> tuple[str, ...]:
        return tuple(word for each in self.arguments for word in (options.split() if each == "{options}" else [each]))


@dataclass(frozen=True)
class Program:
    """An encoder as the user named it."""

    command: tuple[str, ...] = field(repr=False)
    identity: str
    """A hash of the executable and of the user's arguments, so that another release's results are not taken for its."""

    @classmethod
    @cache
    def find(cls, command: str) -> Self | None:
        words = shlex.split(command, posix=os.name == "posix")
        if not (words and (path := shutil.which(Path(words[0]).expanduser()))):
            return None
        return cls((path, *words[1:]), digest(hashlib.sha256(Path(path).read_bytes()).hexdigest(), words[1:]))


@dataclass(frozen=True)
class Encoders:
    """The user's commands by the encoders' names, and the folder that keeps their results."""

    commands: dict[str, str]
    folder: Path
    time_limit: float = 1800
    """In seconds, for each encoding."""

    @classmethod
    def named(cls, options: Iterable[str], folder: Path, time_limit: float) -> Self:
        """Each option is `NAME=COMMAND`."""
        commands = {}
        for option in options:
            name, equals, command = option.partition("=")
            if not (equals and name.isidentifier()):
                raise PitqmmError(f"--encoder {option}: expected NAME=COMMAND, as in gpcc6=bin/tmc3")
            commands[name] = command
        return cls(commands, folder, time_limit)

    def find_program(self, name: str) -> Program | None:
        """Return None if `name` has no command, or its executable does not exist."""
        try:
            return Program.find(self.commands.get(name, ""))
        except ValueError as error:
            raise PitqmmError(f"--encoder {name}: {str(error).lower()}; check the command's quotes") from None

    def encoding(self, name: str, encoder: Encoder, options: str) -> "Encoding":
        """Or an error that says what is missing, and where it comes from."""
        if program := self.find_program(name):
            arguments = encoder.arguments_with(options)
            return Encoding(program, arguments, encoder.suffix, self.folder, self.time_limit, encoder.entropy_arguments)
        fault = f"'{self.commands[name]}' is no program" if name in self.commands else "it is not named"
        otherwise = "" if name in self.commands else ", or leave its conditions out with --distortions"
        raise PitqmmError(
            f"the encoder {name} is needed, but {fault}. It is {encoder.about}, from {encoder.origin}. "
            f"Name it with --encoder {name}=COMMAND{otherwise}"
        )


@dataclass(frozen=True)
class Encoding:
    """One program with one condition's options."""

    program: Program
    arguments: tuple[str, ...]
    suffix: str
    folder: Path = field(repr=False)
    time_limit: float = field(repr=False)
    entropy_arguments: tuple[str, ...] = field(default=(), repr=False)

    def __call__(self, cloud: Cloud) -> Cloud:
        """The cloud as it is decoded. The same points and options are encoded only once."""
        return read_cloud(self._update_cache(cloud, needs_bitstream=False)[1])

    def encode_cloud(self, cloud: Cloud) -> tuple[bytes, Cloud]:
        """Return the bitstream and the decoded cloud."""
        bitstream_path, decoded_path = self._update_cache(cloud, needs_bitstream=True)
        return bitstream_path.read_bytes(), read_cloud(decoded_path)

    def _update_cache(self, cloud: Cloud, needs_bitstream: bool) -> tuple[Path, Path]:
        """Return the paths of the cached bitstream and decoded cloud, encoding first if a needed one is absent."""
        points = hashlib.sha256(cloud.xyz.data)
        points.update(b"" if cloud.rgb is None else cloud.rgb.data)
        key = (points.hexdigest(), self.program.identity)
        bitstream_path = self.folder / f"{digest(*key, self.arguments + self.entropy_arguments)}{self.suffix}"
        decoded_path = self.folder / f"{digest(*key, self.arguments)}.ply"
        if not decoded_path.is_file() or (needs_bitstream and not bitstream_path.is_file()):
            with create_workspace() as workspace:
                bitstream = workspace.directory / f"bitstream{self.suffix}"
                decoded = self._encode(cloud, bitstream, workspace)
                with written_aside(bitstream_path) as temporary_path:
                    shutil.copyfile(bitstream, temporary_path)
            write_ply(decoded_path, decoded)
        return bitstream_path, decoded_path

    def _encode(self, cloud: Cloud, bitstream: Path, workspace: Workspace) -> Cloud:
        files = {"input": bitstream.with_name("input.ply"), "output": bitstream.with_name("output.ply")}
        files["bitstream"] = bitstream
        write_ply(files["input"], cloud)
        arguments = [re.sub("{(input|output|bitstream)}", lambda key: str(files[key[1]]), a) for a in self.arguments]
        workspace.run_encoder([*self.program.command, *arguments, *self.entropy_arguments], self.time_limit)
        result = files["output" if any("{output}" in each for each in self.arguments) else "bitstream"]
        failed = f"{self.program.command[0]} did not compress the cloud"
        if not (result.is_file() and bitstream.is_file() and (size := bitstream.stat().st_size)):
            raise PitqmmError(
                f"{failed}: it wrote no bitstream or no decoded cloud; check that it is the right program"
            )
        if size >= files["input"].stat().st_size / 2:
            raise PitqmmError(f"{failed}: its bitstream is over half of the input's size; check its options")
        decoded = read_cloud(result)
        if 8 * size < _FEWEST_BITS_FOR_A_COPY * len(cloud) and _same_points(cloud, decoded):
            raise PitqmmError(f"{failed}: it gave the input back, which its {size} bytes can't hold; check its options")
        return Cloud(decoded.xyz.astype(np.float32), decoded.rgb)


def _same_points(first: Cloud, second: Cloud) -> bool:
    if len(first) != len(second):
        return False
    return np.array_equal(first.xyz[np.lexsort(first.xyz.T)], second.xyz[np.lexsort(second.xyz.T)])
