"""The settings that a sweep can try on a point cloud: Draco's, and those of the external encoders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import DracoPy
import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.data.synth.encoders import Encoders, Encoding
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.io.cloud import Cloud
from pitqmm.reference.sweep import gpcc
from pitqmm.reference.sweep.trials import Setting

DRACO_BITS = range(5, 21)
_MIN_FLOAT32_STEPS = 2**12  # along the longest side
_MAX_STUDY_COORDINATE = 2**10 - 1
_MAX_GPCC_COORDINATE = 2**21 - 1


def list_draco_settings(cloud: Cloud) -> list[Setting]:
    return [Setting(f"draco_{n}", "draco", (-n,), ".drc", partial(_encode_draco, cloud, n)) for n in DRACO_BITS]


def list_encoder_settings(cloud: Cloud, encoders: Encoders, studies: Sequence[str]) -> list[Setting]:
    """List the settings of the named encoders: those in `studies`, or else the shipped ones that suit each release."""
    settings, commands = [], {}
    for given_name, command in encoders.commands.items():
        name = given_name
        if given_name == gpcc.GPCC and not studies and not encoders.find_program(given_name):
            raise PitqmmError(f"--encoder gpcc: '{command}' is no program; build tmc3 from {gpcc.ENCODER.origin}")
        if not studies and name in (gpcc.GPCC, *gpcc.STUDY_ENCODERS) and (program := encoders.find_program(name)):
            tmc3 = gpcc.Tmc3(program, encoders.time_limit)
            if (name := tmc3.resolve_encoder_name(given_name)) == gpcc.GPCC:
                settings += _list_gpcc_settings(cloud, replace(encoders, commands={name: command}), tmc3)
                continue
        commands[name] = command
    return settings + _list_study_settings(cloud, replace(encoders, commands=commands), studies)


def _list_gpcc_settings(cloud: Cloud, encoders: Encoders, tmc3: gpcc.Tmc3) -> list[Setting]:
    settings = []
    for name, ladder, strengths, options in tmc3.list_conditions(has_colour=cloud.rgb is not None):
        encode = partial(_encode_voxels, cloud, encoders.encoding(gpcc.GPCC, gpcc.ENCODER, options), is_study=False)
        settings.append(Setting(f"gpcc_{name}", f"gpcc {ladder}", strengths, gpcc.ENCODER.suffix, encode, is_slow=True))
    return settings


def _list_study_settings(cloud: Cloud, encoders: Encoders, studies: Sequence[str]) -> list[Setting]:
    """List the conditions that need only one of the named encoders, in `studies` or else in all shipped ones."""
    settings, used_encoders = [], set()
    for study_name in studies or SHIPPED:
        study = load_study(study_name)
        for condition in study.conditions:
            if (name := condition.encoder) and name in encoders.commands and not condition.steps:
                encoding = encoders.encoding(name, study.encoders[name], condition.options)
                if study_name in SHIPPED:
                    encode = partial(_encode_voxels, cloud, encoding, is_study=True)
                else:
                    encode = partial(encoding.encode_cloud, cloud)
                label = condition.name if condition.name.startswith(name) else f"{name}_{condition.name}"
                ladder = f"{study_name} {name} {condition.series}"
                settings.append(Setting(label, ladder, condition.strengths, encoding.suffix, encode, is_slow=True))
                used_encoders.add(name)
    if unused := sorted(set(encoders.commands) - used_encoders):
        known = sorted({name for study_name in studies or SHIPPED for name in load_study(study_name).encoders})
        raise PitqmmError(
            f"--encoder {unused[0]}: no study has settings for it on a point cloud; "
            f"name {', '.join(known if studies else [gpcc.GPCC, *known]) or 'none'}, or give a --study that does"
        )
    if studies and not settings:
        raise PitqmmError(f"--study {studies[0]}: none of its encoders is named; add --encoder NAME=COMMAND")
    return settings


def _encode_draco(cloud: Cloud, bits: int) -> tuple[bytes, Cloud]:
    xyz = cloud.xyz.astype(np.float32)
    if np.abs(xyz - cloud.xyz).max() * _MIN_FLOAT32_STEPS > np.ptp(cloud.xyz, axis=0).max():
        raise PitqmmError("Draco stores float32, which loses detail this far from the origin; centre the cloud first")
    bitstream = DracoPy.encode(xyz, colors=cloud.rgb, quantization_bits=bits, compression_level=7)
    decoded = DracoPy.decode(bitstream)
    return bitstream, Cloud(decoded.points, None if cloud.rgb is None else decoded.colors)


def _encode_voxels(cloud: Cloud, encoding: Encoding, is_study: bool) -> tuple[bytes, Cloud]:
    """The shipped studies' conditions are for coloured clouds of 10 bits; a current tmc3 takes any integer grid."""
    max_coordinate = _MAX_STUDY_COORDINATE if is_study else _MAX_GPCC_COORDINATE
    is_on_grid = cloud.xyz.min() >= 0 and cloud.xyz.max() <= max_coordinate and not (cloud.xyz % 1).any()
    if not is_on_grid or (is_study and cloud.rgb is None):
        raise PitqmmError(
            f"this setting is for {'coloured ' * is_study}clouds with whole coordinates from 0 to {max_coordinate}; "
            "voxelise the cloud, or give a --study of your own"
        )
    return encoding.encode_cloud(Cloud(cloud.xyz.astype(np.float32), cloud.rgb))
