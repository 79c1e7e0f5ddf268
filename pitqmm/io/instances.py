"""Meshes that a scene repeats. A file of a few hundred kB can show a billion faces, so copies stay unexpanded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import MAX_POINTS
from pitqmm.io.part import Part

MAX_COPIED_FACES = 1_500_000
"""Copies of meshes are expanded up to this total `measure_copy`."""
MAX_EXPANDED_FACES = 20_000_000
"""Past this total `measure_copy`, a computation that needs every copy is refused."""
MAX_INSTANCES = 2_000_000
_MIN_COPY_SIZE = 50  # a Part's own overhead, in faces


def check_scene_size(vertex_count: int, face_count: int, instance_count: int) -> None:
    """Refuse a scene whose totals, with every copy counted, are past the limits."""
    for count, limit, noun in (
        (vertex_count, MAX_POINTS, "vertices"),
        (face_count, 2 * MAX_POINTS, "faces"),
        (instance_count, MAX_INSTANCES, "mesh instances"),
    ):
        if count > limit:
            raise PitqmmError(
                f"its scene shows at least {count:,} {noun}, more than the limit of {limit:,}; "
                "export fewer instances, or split it into tiles"
            )


def measure_copy(part: Part) -> int:
    """The cost in memory of one expanded copy of `part`, in faces."""
    return max(part.face_count, len(part.xyz) // 3, _MIN_COPY_SIZE)


def subsample_instances(parts: Sequence[Part]) -> list[Part]:
    """`parts` with the same random fraction of each one's `instances`, so that they expand to `MAX_COPIED_FACES`.

    The copies keep their size and their spread over the scene. This suits a statistic of the surface, which further
    copies of one mesh do not change. Parts with equally many instances, as those of one mesh, keep the same ones.
    """
    total_size = sum(part.instance_count * measure_copy(part) for part in parts if part.instances is not None)
    if total_size <= MAX_COPIED_FACES:
        return list(parts)
    subsampled, seen_faces, remainder = [], set(), 0.0
    for part in parts:
        if part.instances is None:
            subsampled.append(part)
            continue
        expected_count = part.instance_count * MAX_COPIED_FACES / total_size
        if expected_count < 1 and id(part.faces) in seen_faces:  # one mesh in many materials: keep some of those
            expected_count, remainder = divmod(remainder + expected_count, 1)
            if not expected_count:
                continue
        seen_faces.add(id(part.faces))
        kept = np.random.default_rng(0).permutation(part.instance_count)[: max(int(expected_count), 1)]
        subsampled.append(replace(part, instances=part.instances[np.sort(kept)]))
    return subsampled


def expand_instances(parts: Sequence[Part]) -> list[Part]:
    if sum((part.instance_count - 1) * measure_copy(part) for part in parts) > MAX_EXPANDED_FACES:
        raise PitqmmError(
            f"this needs every mesh instance in memory, and the copies exceed the size of {MAX_EXPANDED_FACES:,} "
            "faces; export the repeated meshes once each, or split the scene into tiles"
        )
    return [copy for part in parts for copy in part.iterate_instances()]
