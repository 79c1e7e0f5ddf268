"""The search of the point cloud codecs' ladders.

Along a ladder the bytes are assumed to rise, but not the score: a coarse grid can hide noise, or alias with the
original's grid. So a fast encoder's ladder is scanned from its coarse end, which skips only settings that are larger
than the result. A slow one's is bisected, and there a setting that fails by a wide margin excludes the coarser ones.
"""

from collections.abc import Sequence
from statistics import fmean

from pitqmm.reference.sweep.trials import Setting, Trial, TrialRunner

NO_REFERENCE_MARGIN = 0.5
REFERENCE_MARGIN = 0.1


def search_ladders(settings: Sequence[Setting], runner: TrialRunner, margin: float) -> None:
    """Run trials until no untried setting could be the best.

    `margin` is the most by which a slow encoder's setting is assumed to outscore a finer one.
    """
    candidates = list(settings)
    while candidates:
        candidates.remove(setting := _choose_setting(candidates, settings, runner.best))
        runner.run_trial(setting)
        candidates = _prune_candidates(candidates, runner, margin)


def _choose_setting(candidates: Sequence[Setting], settings: Sequence[Setting], best: Trial | None) -> Setting:
    """Slow encoders go first: they compress better, so their result prunes the other ladders.

    Once a setting has passed, those at a similar position in their own ladders are the likeliest to prune the most.
    """

    def count_certain_exclusions(setting: Setting) -> int:
        coarser_count = sum(other.is_coarser(setting) for other in candidates)
        return min(coarser_count, sum(map(setting.is_coarser, candidates)))

    def compute_position(setting: Setting) -> float:
        return fmean(other.is_coarser(setting) for other in settings if other.ladder == setting.ladder)

    if not (slow_settings := [setting for setting in candidates if setting.is_slow]):
        return max(candidates, key=lambda setting: setting.strengths)
    if best:
        return min(slow_settings, key=lambda setting: abs(compute_position(setting) - compute_position(best.setting)))
    return max(slow_settings, key=lambda setting: (count_certain_exclusions(setting), setting.strengths))


def _prune_candidates(candidates: Sequence[Setting], runner: TrialRunner, margin: float) -> list[Setting]:
    best = runner.best
    too_large = [trial.setting for trial in runner.trials if best and trial.byte_count >= best.byte_count]
    too_distorted = [
        trial.setting
        for trial in runner.trials
        if trial.score is not None and not trial.out_of_range and trial.score < runner.min_score - margin
    ]
    return [
        setting
        for setting in candidates
        if not any(other.is_coarser(setting) for other in too_large) and not any(map(setting.is_coarser, too_distorted))
    ]
