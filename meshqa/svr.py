"""Section 2.4 of the paper: a fitted support vector regression, its JSON file, and its predictions.

Predictions need only NumPy, because importing scikit-learn takes longer than scoring a mesh.
"""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from meshqa.extract import Source, measure, network_for, opened
from meshqa.feature_sets import FEATURE_SETS, LINEAR
from meshqa.surface import Surface
from pitqmm.common.settings import Settings
from pitqmm.ratings.scale import Scale

MODEL_FILE = "model.json"
STARTER = Path(__file__).parent / "starter" / MODEL_FILE

FIRST_NETWORK = "8ccc3d0d5e6f520a"
"""The network of release 0.1, whose models record none."""

SHOULDER = 0.15
"""The width of the bend at each end of the scale."""

UNFAMILIAR = 1.0
"""A feature is reported if it lies this many standard deviations beyond the range that the model was fitted on."""


def as_inputs(meshes: Iterable[Mapping[str, float]], names: Sequence[str]) -> np.ndarray:
    """`(meshes, names)`, the logarithm of each feature but those in `LINEAR`."""
    return np.array([[mesh[n] if n in LINEAR else np.log(mesh[n]) for n in names] for mesh in meshes])


def bounded(outputs: np.ndarray) -> np.ndarray:
    """Bend a regression's outputs into 1 to 5. Clipping would tie all the best meshes, and all the worst."""
    below, above = (np.logaddexp(0, excess / SHOULDER) for excess in (1 - outputs, outputs - 5))
    return np.clip(outputs + SHOULDER * (below - above), 1, 5)


class Kernel(Settings):
    """One of the four kernels of the paper's Table 1, in scikit-learn's terms."""

    kernel: Literal["linear", "poly", "rbf", "sigmoid"]
    gamma: float = Field(default=1.0, gt=0)
    degree: int = Field(default=3, ge=1)
    coef0: float = 0.0

    def between(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`(a, b)`, the kernel between `(a, f)` and `(b, f)` inputs."""
        dots = rows @ columns.T
        match self.kernel:
            case "linear":
                return dots
            case "poly":
                return (self.gamma * dots + self.coef0) ** self.degree
            case "sigmoid":
                return np.tanh(self.gamma * dots + self.coef0)
            case "rbf":
                return np.exp(self.gamma * (2 * dots - (rows**2).sum(axis=1)[:, None] - (columns**2).sum(axis=1)))


class Scaling(Settings):
    """The range, mean and standard deviation of each input over the training meshes."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, inputs: np.ndarray) -> Self:
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        deviation = np.where(high - low > 1e-9, inputs.std(axis=0), 1)
        return cls(low=low.tolist(), high=high.tolist(), mean=inputs.mean(0).tolist(), deviation=deviation.tolist())

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """Standardise, after clipping to the range: beyond it, a kernel machine's output is arbitrary."""
        return (np.clip(inputs, self.low, self.high) - self.mean) / self.deviation

    def excess(self, inputs: np.ndarray) -> np.ndarray:
        """How far each input lies outside the range, in standard deviations."""
        return np.abs(inputs - np.clip(inputs, self.low, self.high)) / self.deviation


class Score(float):
    """A number from 1 to 5, higher is better."""

    unfamiliar: tuple[str, ...] = ()
    """The features that lie well outside those of the model's training meshes. If any do, trust the score less."""
    counts: dict[str, int]
    """The `faces` that were measured, and the `dropped_faces`, `boundary_edges` and `non_manifold_edges` left out."""

    @property
    def score(self) -> float:
        """The plain number, named as on a point cloud's score."""
        return float(self)


class Model(Settings):
    """A support vector regression from features to a score."""

    ADDED_KEYS = ("network",)

    format_version: int = 1
    name: str
    labels: str
    """Where the training scores came from."""
    scale: Scale
    """The scale of the training scores. The model's own output is always 1 to 5."""
    contents: tuple[str, ...]
    """The objects that it was fitted on."""
    features: tuple[str, ...] = Field(min_length=1)
    network: str | None = None
    """The hashes of the networks that computed the features, if any did."""
    scaling: Scaling
    kernel: Kernel
    penalty: float
    """The C of the fit; predictions don't use it."""
    intercept: float
    weights: tuple[float, ...]
    support_vectors: tuple[tuple[float, ...], ...]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if unknown := [name for name in self.features if name not in FEATURE_SETS["all"]]:
            raise ValueError(f"'{unknown[0]}' is not a feature of this release; fit the model again")
        rows = (*self.support_vectors, *self.scaling.model_dump().values())
        if len(self.weights) != len(self.support_vectors) or any(len(row) != len(self.features) for row in rows):
            raise ValueError("its arrays don't match in size; fit the model again")
        if min(self.scaling.deviation) <= 0:
            raise ValueError("a standard deviation is not positive; fit the model again")
        return self

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        fitted, at_hand = self.network or FIRST_NETWORK, network_for(self.features)
        if at_hand and at_hand != fitted:
            raise ValueError(
                f"it was fitted on the features of network {fitted}, but this installation has network {at_hand}, "
                "which would change its scores; fit the model again, or install the release that fitted it"
            )
        return self

    def score(self, mesh: Source) -> Score:
        """Score a file, or any object with `vertices` and `faces`."""
        with opened(mesh) as surface:
            return self.score_surface(surface)

    def score_surface(self, surface: Surface) -> Score:
        score = self.score_features(measure(surface, self.features))
        score.counts = surface.counts()
        return score

    def score_features(self, features: Mapping[str, float]) -> Score:
        inputs = as_inputs([features], self.features)
        score = Score(self.predict(inputs)[0])
        score.unfamiliar = tuple(self.features[i] for i in np.flatnonzero(self.scaling.excess(inputs[0]) > UNFAMILIAR))
        return score

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Equation 6: `(meshes,)` scores for the result of `as_inputs`."""
        vectors = np.reshape(self.support_vectors, (-1, len(self.features)))
        return bounded(self.kernel.between(self.scaling.apply(inputs), vectors) @ self.weights + self.intercept)


def load(model: str | PathLike[str] | None = None) -> Model:
    """Load a model file, or the folder that `meshqa fit` wrote; by default, the starter model."""
    path = STARTER if model is None else Path(model)
    return Model.read(path / MODEL_FILE if path.is_dir() else path)
