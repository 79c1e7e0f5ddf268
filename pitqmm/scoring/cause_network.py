"""A small network on the `measured` statistics: which faults a cloud has, and how damaged each of its places is."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pitqmm.cloud.statistics.measured import WIDTH
from pitqmm.common.causes import CAUSES, WITH_AMOUNTS
from pitqmm.common.errors import PitqmmError

_FEATURES = 96
USUAL_AMOUNTS = torch.tensor([0.005, 0.06, 0.004, 17.0])
"""For `WITH_AMOUNTS`. The network gives the logarithm of an amount over these."""


class Diagnosis(NamedTuple):
    severities: dict[str, float]
    """For each cause, the share of a pristine cloud's label that it would take alone."""
    amounts: dict[str, float]


class CauseNetwork(nn.Module):
    """Each place is encoded by itself. The places' moments describe the cloud, and are the context of each place."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, _FEATURES), nn.ReLU())
        self.context = nn.Sequential(nn.Linear(3 * _FEATURES, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU())
        self.cloud = nn.Linear(128, len(CAUSES) + len(WITH_AMOUNTS))
        self.own, self.around, self.place = nn.Linear(_FEATURES, 48), nn.Linear(128, 48), nn.Linear(48, 1)

    @classmethod
    def load(cls, file: Path) -> Self:
        with torch.random.fork_rng(devices=[]):  # scoring leaves the caller's random numbers as they were
            network = cls()
        try:
            network.load_state_dict(load_file(file))
        except (OSError, SafetensorError, RuntimeError):
            raise PitqmmError(
                f"{file}: holds no weights for the causes; make it again with `pitqmm starter --task causes`"
            ) from None
        return network.eval()

    def forward(self, statistics: Tensor, solid: int) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the severities, logarithms of the amounts, and logits of each place's damage.

        `statistics` is (clouds, places, `WIDTH`). The first `solid` places are drawn as scoring draws them, and the
        others from all voxels: only those show a region that is thinned.
        """
        features = self.encoder(statistics)
        on_solid, anywhere = features[:, :solid], features[:, solid:]
        moments = on_solid.mean(dim=1), (on_solid.square().mean(dim=1) + 1e-4).sqrt(), anywhere.mean(dim=1)
        context = self.context(torch.cat(moments, dim=1))
        severities, amounts = self.cloud(context).split([len(CAUSES), len(WITH_AMOUNTS)], dim=1)
        damage = self.place(torch.relu(self.own(features) + self.around(context)[:, None]))
        return severities, amounts, damage[..., 0]

    @torch.inference_mode()
    def diagnose(self, statistics: np.ndarray, solid: int) -> Diagnosis:
        severities, amounts, _ = self(torch.from_numpy(statistics).float()[None], solid)
        return Diagnosis(
            dict(zip(CAUSES, severities[0].sigmoid().tolist(), strict=True)),
            dict(zip(WITH_AMOUNTS, (USUAL_AMOUNTS * amounts[0].exp()).tolist(), strict=True)),
        )

    @torch.inference_mode()
    def damage(self, statistics: np.ndarray, solid: int) -> np.ndarray:
        """(places,) from 0 to 1."""
        return self(torch.from_numpy(statistics).float()[None], solid)[2][0].sigmoid().numpy()
