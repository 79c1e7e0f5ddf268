"""The default features: the shape network's estimate of the damage, and the measures of relief that it rests on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from meshqa.feature_sets import RELIEFS
from meshqa.learned.corners import angle_sums, is_corner, spike_lengths
from meshqa.learned.labels import score_of
from meshqa.learned.relief import BAND_COLUMNS, NO_GRID, crease_height, tile_statistics, whole_statistics
from meshqa.learned.tiled import Network, Statistics
from meshqa.learned.views import Views
from pitqmm.common.causes import COARSE_GRID, GEOMETRY_NOISE

NETWORK = Network(Path(__file__).with_name("shape.safetensors"))

FEW_FACES, LOST_DETAIL, SPIKES, FLOATING = "too few faces", "lost detail", "spikes", "floating pieces"
CAUSES = (GEOMETRY_NOISE, COARSE_GRID, FEW_FACES, LOST_DETAIL, FLOATING)
"""In the order of the network's outputs. Spikes are measured instead: they are too thin to show in the tiles."""

LOSS_PER_HEIGHT = 0.4
FEW_CORNERS = 4000
"""As on 8,000 faces. With fewer, a modeller's folds and edges can't be told from noise."""
SHORTEST_SPIKE = 0.05
"""As a share of the object's size. Clean models have needles of up to about this."""


@dataclass(frozen=True, eq=False)
class Shape:
    """The visible shape of a welded mesh. Each property is computed when it is first used."""

    views: Views

    @cached_property
    def normals(self) -> np.ndarray:
        return self.views.normals(self.views.tiles)

    @cached_property
    def angle_sums(self) -> np.ndarray:
        return angle_sums(self.views)

    @cached_property
    def whole(self) -> dict[str, float]:
        return whole_statistics(self.views, self.normals, self.angle_sums)

    @cached_property
    def statistics(self) -> Statistics:
        tiles, whole = self.views.tiles, np.array(list(self.whole.values()), np.float32)
        return Statistics(tile_statistics(tiles, self.normals), tiles.weights.astype(np.float32), whole)

    @cached_property
    def spikes(self) -> np.ndarray:
        return spike_lengths(self.views, self.angle_sums)

    @cached_property
    def losses(self) -> dict[str, float]:
        """By cause. They add as squares."""
        # No study has spikes. One as long as half the object takes a clean mesh to 3.2.
        of_spikes = min(0.8 * np.maximum(self.spikes - SHORTEST_SPIKE, 0).sum() ** 0.6, 1.4)
        losses = NETWORK(self.statistics).by_cause(CAUSES) | {SPIKES: float(of_spikes)}
        if of_spikes:  # a needle that is thinner than a pixel shows as specks
            losses |= {SPIKES: float(np.hypot(of_spikes, losses[FLOATING])), FLOATING: 0.0}
        # The network takes every finely simplified mesh for an original, though people still tell them apart.
        of_facets = LOSS_PER_HEIGHT * crease_height(self.statistics.tiles, self.statistics.weights)
        return losses | {FEW_FACES: max(losses[FEW_FACES], of_facets)}

    @property
    def on_grid(self) -> bool:
        """Whether the corners lie on a grid of over a tenth of a pixel."""
        return bool(self.whole["grid"] > np.log(2 * NO_GRID))

    @property
    def doubtful_loss(self) -> float:
        """The part of the loss that a low-poly design would explain as well as damage does."""
        if np.count_nonzero(is_corner(self.angle_sums)) >= FEW_CORNERS:
            return self.losses[FEW_FACES]
        certain = (SPIKES, COARSE_GRID) if self.on_grid else (SPIKES,)
        return float(np.linalg.norm([loss for cause, loss in self.losses.items() if cause not in certain]))

    @property
    def features(self) -> dict[str, float]:
        """Those of the default set."""
        bands = self.statistics.weights @ np.exp(self.statistics.tiles[:, BAND_COLUMNS])
        return {
            "shape_quality": score_of(*self.losses.values()),
            "faceting": float(np.exp(self.doubtful_loss)),
            **dict(zip(RELIEFS, bands[[0, 1, 3]].tolist(), strict=True)),
        }
