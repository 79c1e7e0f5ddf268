"""A localisation model's findings beside the truth, and the metrics that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pitqmm.common.tasks import NO_DISTORTION
from pitqmm.ratings.result_table import write_result_table

_METRICS = {
    "identification": "of the distorted clouds get the right distortion",
    "localisation": "of the distorted clouds get the right octant",
    "false_alarms": "of the clouds with no local distortion are said to have one",
}


class LocalisationRow(NamedTuple):
    file: str
    content: str
    distortion: str
    octant: int | None
    found_distortion: str
    found_octant: int | None
    confidence: float


@dataclass(frozen=True)
class LocalisationResults:
    dataset: str
    clouds: Sequence[LocalisationRow]
    notes: tuple[str, ...] = ()

    def record(self) -> dict[str, Any]:
        """A missed distortion counts against both accuracies."""
        local = [cloud for cloud in self.clouds if cloud.octant]
        hits = {
            "identification": [cloud.found_distortion == cloud.distortion for cloud in local],
            "localisation": [cloud.found_octant == cloud.octant for cloud in local],
            "false_alarms": [bool(cloud.found_octant) for cloud in self.clouds if not cloud.octant],
        }
        pairs = Counter((cloud.distortion, cloud.found_distortion) for cloud in self.clouds)
        names = sorted({name for pair in pairs for name in pair}, key=lambda name: (name != NO_DISTORTION, name))
        true = [name for name in names if any(pairs[name, found] for found in names)]
        return {
            "dataset": self.dataset,
            "clouds": len(self.clouds),
            "contents": len({cloud.content for cloud in self.clouds}),
            **{metric: float(np.mean(values)) if values else None for metric, values in hits.items()},
            "confusion": {name: {found: pairs[name, found] for found in names} for name in true},
            "notes": self.notes,
        }

    def write_predictions(self, path: Path) -> None:
        write_result_table(path, LocalisationRow._fields, self.clouds)

    def describe(self) -> str:
        record = self.record()
        lines = [f"{self.dataset}: {record['clouds']:,} clouds of {record['contents']} contents"]
        lines += [f"  {record[key]:6.1%} {text}" for key, text in _METRICS.items() if record[key] is not None]
        names = list(next(iter(record["confusion"].values())))
        lines.append(f"  {'true, and found as':22}" + "".join(f"{number:5}" for number in range(len(names))))
        for number, name in enumerate(names):
            counts = record["confusion"].get(name, {}).values()
            lines.append(f"  {number:2} {name:19}" + "".join(f"{count or '.':>5}" for count in counts))
        return "\n".join([*lines, *self.notes])
