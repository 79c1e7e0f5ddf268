"""Section 3.1 of the paper: the grid search over kernels and parameters. We add a validation on unseen objects."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVR
from tqdm import tqdm

from meshqa.corpus import Corpus
from meshqa.extract import network_for
from meshqa.svr import Kernel, Model, Scaling, as_inputs, bounded
from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.ratings.contents import partition

PENALTIES = tuple(2.0**power for power in (-4, -1, 2, 5, 8, 11))
KERNELS = (
    Kernel(kernel="linear"),
    *(Kernel(kernel="poly", gamma=2.0**power, coef0=1) for power in (-9, -7, -5, -3)),
    *(Kernel(kernel="rbf", gamma=2.0**power) for power in (-15, -9, -7, -5, -3, -1)),
    *(Kernel(kernel="sigmoid", gamma=2.0**power) for power in (-9, -7, -5)),
)
"""With `PENALTIES`, the grid. It holds both of the paper's best settings."""

INNER_FOLDS = 4
ITERATIONS_PER_MESH = 50
"""The solver stops here. The largest penalties can take minutes to converge, and validation judges what it has."""


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    penalty: float


@dataclass(frozen=True)
class Validation:
    """Two sets of predictions for every mesh, from the best of some candidates."""

    nested: np.ndarray
    """From models that were tuned and fitted without the mesh's object."""
    in_sample: np.ndarray
    """From the model that agrees best with the meshes that it was fitted on."""
    in_sample_choice: Candidate


class Search:
    """The grid search for one feature set on one corpus."""

    def __init__(self, corpus: Corpus, features: Sequence[str], kernels: Collection[str]) -> None:
        self.corpus, self.features = corpus, tuple(features)
        self.inputs = as_inputs((example.features for example in corpus.examples), features)
        self.targets, self.contents = corpus.targets, corpus.contents
        self.grid = [Candidate(k, penalty) for k in KERNELS if k.kernel in kernels for penalty in PENALTIES]
        self.everything = np.ones(len(self.targets), bool)
        check_corpus(self.contents.tolist(), self.targets.tolist(), corpus.labels)

    def model(self, name: str) -> Model:
        """Fit on every mesh, with the candidate that best predicts held-out objects."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            best = self.grid[self._errors(self.everything).argmin()]
            scaling = Scaling.of(self.inputs)
            inputs = scaling.apply(self.inputs)
            machine = _fit(best, inputs, self.targets)
        return Model(
            name=name,
            labels=self.corpus.labels,
            scale=self.corpus.scale,
            contents=tuple(sorted(set(self.contents.tolist()))),
            features=self.features,
            network=network_for(self.features),
            scaling=scaling,
            kernel=best.kernel,
            penalty=best.penalty,
            intercept=machine.intercept_[0],
            weights=machine.dual_coef_[0].tolist(),
            support_vectors=machine.support_vectors_.tolist(),
        )

    def validate(self) -> dict[str, Validation]:
        """The result of each kernel, and under `best` that of a search which also chooses the kernel."""
        kinds = np.array([candidate.kernel.kernel for candidate in self.grid])
        choices = {"best": np.arange(len(kinds))} | {k: np.flatnonzero(kinds == k) for k in dict.fromkeys(kinds)}

        def hold_out(test: np.ndarray) -> np.ndarray:
            errors = self._errors(~test)
            return self._predict([self.grid[among[errors[among].argmin()]] for among in choices.values()], ~test, test)

        tests = [self.contents == content for content in np.unique(self.contents)]
        nested = np.empty((len(choices), len(self.targets)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            held_out = map_in_threads(hold_out, tests, cores())
            progress = tqdm(held_out, "validating", len(tests), unit="object", disable=None, leave=False)
            for test, predictions in zip(tests, progress, strict=True):
                nested[:, test] = predictions
            fitted = self._predict(self.grid, self.everything, self.everything)
        merits = np.array([_joint_correlation(predictions, self.targets) for predictions in fitted])
        results = {}
        for (kind, among), predictions in zip(choices.items(), nested, strict=True):
            best = among[merits[among].argmax()]
            results[str(kind)] = Validation(predictions, fitted[best], self.grid[best])
        return results

    def _errors(self, rows: np.ndarray) -> np.ndarray:
        """Each candidate's squared error in a cross-validation by object, within the meshes that `rows` marks."""
        errors = np.zeros(len(self.grid))
        for contents in partition(self.contents[rows].tolist(), INNER_FOLDS):
            test = rows & np.isin(self.contents, contents)
            errors += ((self._predict(self.grid, rows & ~test, test) - self.targets[test]) ** 2).sum(axis=1)
        return errors

    def _predict(self, candidates: Sequence[Candidate], train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """`(candidates, test meshes)`."""
        scaling = Scaling.of(self.inputs[train])
        known, unknown = scaling.apply(self.inputs[train]), scaling.apply(self.inputs[test])
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return bounded(np.array([_fit(each, known, self.targets[train]).predict(unknown) for each in candidates]))


def check_corpus(contents: Sequence[str], scores: Sequence[float], labels: str) -> None:
    """Refuse meshes on which no model can be validated."""
    if len(objects := sorted(set(contents))) < 3:
        raise PitqmmError(
            f"the meshes show only {' and '.join(map(repr, objects))}; fitting needs at least three objects: "
            "one to test on, one to tune on and one to train on"
        )
    if len(set(scores)) < 2:
        raise PitqmmError(f"the scores ({labels}) are all the same, so there is nothing to learn; check their column")


def _fit(candidate: Candidate, inputs: np.ndarray, targets: np.ndarray) -> SVR:
    limit = ITERATIONS_PER_MESH * len(targets)
    return SVR(**candidate.kernel.model_dump(), C=candidate.penalty, max_iter=limit).fit(inputs, targets)


def _joint_correlation(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Spearman's plus Pearson's coefficient, which the paper maximises."""
    if np.ptp(predictions) < 1e-12:
        return -np.inf
    return np.corrcoef(rankdata(predictions), rankdata(targets))[0, 1] + np.corrcoef(predictions, targets)[0, 1]
