"""The result of `pitqmm sweep` as terminal text."""

from pitqmm.common.terminal import Record
from pitqmm.scoring.results import describe_range


def format_sweep(record: Record) -> str:
    if record["out_of_range"]:
        return f"{record['file']}: nothing was written\n  {describe_range(record['out_of_range'])}"
    summary = f"  tried {len(record['trials'])} of {record['settings']} settings"
    if record["criterion"] == "score":
        summary += f"; the original scores {record['original_score']:.2f}"
    if record["passed"]:
        if record["original_score"] < record["min_score"]:
            summary += ", so the encoding may only hide its faults"
        lines = [f"wrote {record['output']}", f"  {describe_choice(record)}", summary]
    else:
        lines = [f"{record['file']}: no setting reaches {record['min_score']:g}, so nothing was written", summary]
        if scored := [trial for trial in record["trials"] if trial["score"] is not None and not trial["out_of_range"]]:
            lines.append(f"  the best was {_format_trial(max(scored, key=lambda trial: trial['score']))}")
    heading = f"{'bytes':>13}{'score':>7}  {'result':14}setting"
    rows = (f"{size:>13}{score:>7}  {outcome:14}{setting}" for size, score, outcome, setting in list_trial_rows(record))
    return "\n".join([heading, *rows, *lines])


def describe_choice(record: Record) -> str:
    text = _format_trial(record)
    if record["bits_per_point"] is not None:
        text += f", {record['bits_per_point']:.3g} bits per point"
    if original_bytes := record["original_bytes"]:
        text += f", {record['bytes'] / original_bytes:.1%} of the original's size"
    return text


def list_trial_rows(record: Record) -> list[tuple[str, str, str, str]]:
    """Return (bytes, score, result, setting) for each trial, the smallest first."""

    def describe_outcome(trial: Record) -> str:
        if trial["passed"]:
            return "chosen" if trial["setting"] == record["setting"] else "passed"
        return "out of range" if trial["out_of_range"] else "too low"

    return [
        (f"{t['bytes']:,}", "-" if t["score"] is None else f"{t['score']:.2f}", describe_outcome(t), t["setting"])
        for t in sorted(record["trials"], key=lambda trial: trial["bytes"])
    ]


def _format_trial(trial: Record) -> str:
    return f"{trial['setting']}: {trial['bytes']:,} bytes, scores {trial['score']:.2f}"
