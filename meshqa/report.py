"""What a fit shows: the comparison of kernels (the paper's Table 2), its predictions, and two plots."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from meshqa.corpus import Corpus
from meshqa.search import Validation
from meshqa.svr import Kernel
from pitqmm.common.files import written_aside
from pitqmm.ratings.cells import write_csv
from pitqmm.ratings.metrics import agreement, srocc
from pitqmm.ratings.scale import detect_reversed_scale

Results = Mapping[str, Mapping[str, Validation]]
"""By feature set, then by kernel."""

LEGEND_LIMIT = 10
"""Colours repeat after this many objects."""

# Names come from the user's table, where `$` is not mathematics.
plain_text = rc_context({"text.parse_math": False, "text.usetex": False})


def comparison(corpus: Corpus, results: Results) -> str:
    lines = [
        f"{len(corpus.examples):,} meshes of {len(set(corpus.contents))} objects. Scores: {corpus.labels}.",
        "",
        f"{'':19}{'unseen objects':23}in sample, as in the paper",
        f"{'features':10}{'kernel':9}{'SROCC':7}{'PLCC':7}{'RMSE':9}{'SROCC':7}{'PLCC':7}setting",
    ]
    for feature_set, kernels in results.items():
        for kind, result in kernels.items():
            nested = _metrics(corpus, result.nested, "srocc", "plcc", "rmse")
            in_sample, choice = _metrics(corpus, result.in_sample, "srocc", "plcc"), result.in_sample_choice
            lines.append(f"{feature_set:10}{kind:9}{nested}  {in_sample}{setting(choice.kernel, choice.penalty)}")
    notes = (
        "",
        "Unseen objects: each object is predicted by a model tuned and fitted on the others. Expect these figures.",
        "In sample: tuned, fitted and tested on the same meshes, which flatters the model.",
        "best: the search chooses the kernel too. RMSE is on the scale of 1 to 5.",
    )
    return "\n".join([*lines, *notes, *_detect_reversed_corpus(corpus)])


def _detect_reversed_corpus(corpus: Corpus) -> tuple[str, ...]:
    """A fitted model follows its labels in either direction, so only the starter's score can show a reversal."""
    if "shape_quality" not in corpus.examples[0].features:
        return ()
    starter_scores = np.array([example.features["shape_quality"] for example in corpus.examples])
    notes = detect_reversed_scale(srocc(starter_scores, corpus.targets), len(starter_scores))
    return tuple(f"Starter model: {note}" for note in notes)


def setting(kernel: Kernel, penalty: float) -> str:
    text = f"{kernel.kernel}, C=2^{math.log2(penalty):g}"
    return text if kernel.kernel == "linear" else f"{text}, gamma=2^{math.log2(kernel.gamma):g}"


def write_predictions(path: Path, corpus: Corpus, result: Validation) -> None:
    """Each mesh's score and predictions, on the scale of the scores."""
    nested, in_sample = (corpus.scale.from_five(five).round(4).tolist() for five in (result.nested, result.in_sample))
    rows = zip(corpus.examples, nested, in_sample, strict=True)
    header = ("file", "content", "score", "predicted_unseen", "predicted_in_sample")
    write_csv(path, header, ((example.name, example.content, example.score, *rest) for example, *rest in rows))


def _metrics(corpus: Corpus, predictions: np.ndarray, *names: str) -> str:
    metrics = agreement(predictions, corpus.targets)
    return "".join(f"{'n/a':7}" if metrics[name] is None else f"{metrics[name]:<7.3f}" for name in names)


@plain_text
def plot_gamma_fit(path: Path, corpus: Corpus) -> None:
    """As the paper's Figure 2, for the best and the worst mesh. The axis is logarithmic, since angles may underflow."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, index in zip(figure.subplots(1, 2), (corpus.targets.argmax(), corpus.targets.argmin()), strict=True):
        example = corpus.examples[int(index)]
        (density, edges), shape = example.histogram, example.features["gamma_shape"]
        logs = np.linspace(edges[0], edges[-1], 400)
        reduced = logs - example.features["gamma_log_scale"]
        axes.stairs(density, edges, fill=True, color="0.75", label="masked angles")
        axes.plot(
            logs, np.exp(shape * reduced - np.exp(reduced) - math.lgamma(shape)), label=f"Gamma, shape {shape:.3g}"
        )
        axes.set(title=f"{example.name[-40:]} (score {example.score:.3g})", xlabel="ln(masked angle)", ylabel="density")
        axes.legend()
    _save(figure, path)


@plain_text
def plot_scatter(path: Path, corpus: Corpus, result: Validation) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    scores, contents, scale = corpus.scale.from_five(corpus.targets), corpus.contents, corpus.scale
    names = np.unique(contents)
    panels = {"Unseen objects": result.nested, "In sample": result.in_sample}
    for axes, (title, predictions) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot([scale.low, scale.high], [scale.low, scale.high], color="0.75", zorder=0)
        dots = [axes.scatter(scores[contents == n], scale.from_five(predictions[contents == n]), s=14) for n in names]
        axes.set(title=title, xlabel=f"score ({scale})", ylabel="prediction")
    if len(names) <= LEGEND_LIMIT:
        figure.legend(dots, [name[:24] for name in names], loc="outside right upper")
    figure.suptitle(f"Scores: {corpus.labels}", fontsize="medium")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with written_aside(path) as aside:
        figure.savefig(aside, format="png", dpi=130)
