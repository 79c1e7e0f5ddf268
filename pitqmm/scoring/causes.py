"""Why a score is low: what it lacks of a pristine cloud's, shared out among the faults that the network finds."""

from typing import TYPE_CHECKING

import numpy as np

from pitqmm.cloud.statistics.local import values_of
from pitqmm.common import causes
from pitqmm.scoring.results import Cause
from pitqmm.scoring.survey import RECIPE, Survey

if TYPE_CHECKING:  # it needs torch, and meshes share this module
    from pitqmm.scoring.cause_network import CauseNetwork, Diagnosis

PRISTINE_SCORE = 4.6
_EXCELLENT = 4.2
_MOST_PLACES, _MOST_CAUSES = 2048, 3
_PLAIN, _CERTAIN, _FAINTEST = 0.25, 0.12, 0.05  # severities
_LEAST_COST = 0.1
_FULL_SAMPLE, _FULL_GRID = 0.0033, 0.002
"""The root of the area for each point, in radii, at which random points and points on a grid close a surface."""


def causes_of(score: float, survey: Survey | None, network: "CauseNetwork") -> tuple[Cause, ...]:
    """With the amounts that can be measured."""
    if survey is None or score > _EXCELLENT:
        return shared_out(score, {})
    survey = survey._replace(statistics=survey.statistics[:_MOST_PLACES].astype(np.float32))
    diagnosis = network.diagnose(np.vstack([survey.statistics, survey.anywhere]), len(survey.statistics))
    possible = [name for name in causes.CAUSES if survey.coloured or name not in causes.OF_COLOUR]
    named = shared_out(score, {name: diagnosis.severities[name] for name in possible})
    return tuple(Cause(each.name, each.cost, each.amount or _amount(each.name, survey, diagnosis)) for each in named)


def shared_out(score: float, severities: dict[str, float]) -> tuple[Cause, ...]:
    """An excellent score has no cause, and one that lacks a point has at least one. In between it must be plain."""
    loss, worst = PRISTINE_SCORE - score, max(severities.values(), default=0)
    if score > _EXCELLENT or (loss < 1 and worst < _PLAIN):
        return ()
    if worst < _FAINTEST:
        return (
            Cause("unexplained", round(loss, 2), "none of the known faults was found, so the score may be too low"),
        )
    found = {name: value for name, value in severities.items() if value >= _FAINTEST}
    named: list[Cause] = []
    for name in sorted(found, key=found.__getitem__, reverse=True)[:_MOST_CAUSES]:
        cost = round(loss * found[name] / sum(found.values()), 2)
        if not named or cost >= _LEAST_COST:
            named.append(Cause(name, cost, "only faint signs of it" if found[name] < _CERTAIN else ""))
    return tuple(named)


def _amount(name: str, survey: Survey, diagnosis: "Diagnosis") -> str:
    amount, bulk = diagnosis.amounts.get(name, 0.0), survey.bulk
    match name:
        case causes.SPARSE:
            return _points_needed(survey)
        case causes.COARSE_GRID:
            step = float(np.quantile(values_of(survey.statistics, "spacing (near)"), 0.25)) * bulk.radius
            bits = round(np.log2(_size(survey) / step))
            needed = ", where it needs 10" if bits < 10 else ""
            return f"a step of about {_rounded(step)}, or {bits} bits across the object{needed}"
        case causes.GEOMETRY_NOISE:
            sigma = amount * bulk.radius
            return f"a standard deviation of about {_rounded(sigma)}, or {_percent(sigma / _size(survey))} of its size"
        case causes.COLOUR_NOISE:
            return f"a standard deviation of about {amount:.0f} of 255 levels"
        case causes.HOLES:
            return f"about {_percent(amount)} of the surface"
        case causes.OUTLIERS:
            return f"about {_percent(amount)} of the points"
    return ""


def _points_needed(survey: Survey) -> str:
    """A disc's radius is sqrt(2) times its points' RMS distance. A cloud that is dense enough for random points, and
    still too sparse, has gaps in its grid."""
    areas = 2 * np.pi * np.square(values_of(survey.statistics, "radius (near)")) / (RECIPE.group_size // 2)
    spacing, count = float(np.mean(1 / areas)) ** -0.5, len(survey.bulk.xyz)
    needed = count * (spacing / (_FULL_SAMPLE if spacing > 1.2 * _FULL_SAMPLE else _FULL_GRID)) ** 2
    return f"{count:,} points" + (f", where it needs about {_rounded(needed)}" if needed > 1.2 * count else "")


def _size(survey: Survey) -> float:
    """The longest side of the box around the surface, along the file's axes and in its unit."""
    return float(np.ptp(survey.bulk.to_file(survey.places), axis=0).max())


def _percent(share: float) -> str:
    return f"{_rounded(100 * min(share, 1))}%"


def _rounded(value: float) -> str:
    """To two significant digits."""
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:g}"
