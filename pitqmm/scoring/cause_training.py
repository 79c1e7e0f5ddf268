"""Fitting the cause network. It is small enough for a plain loop on one core."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save
from tqdm import trange

from pitqmm.common.files import written_aside
from pitqmm.scoring.cause_examples import SOLID_PLACES, Examples
from pitqmm.scoring.cause_network import USUAL_AMOUNTS, CauseNetwork

EPOCHS = 50
_BATCH, _SOLID, _OTHERS = 32, 80, 48  # clouds in a step, and the places that it takes of each
_LEARNING_RATE, _WEIGHT_DECAY = 4e-3, 0.05
_DAMAGE_WEIGHT, _AMOUNT_WEIGHT = 2.0, 0.1


def fit_causes(examples: Examples, epochs: int = EPOCHS) -> CauseNetwork:
    torch.manual_seed(0)
    network = CauseNetwork()
    statistics, damage, severities, amounts = map(torch.from_numpy, examples[:4])
    amounts, places = (amounts / USUAL_AMOUNTS).log(), statistics.shape[1]
    steps = epochs * len(torch.arange(len(statistics)).split(_BATCH))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, steps, pct_start=0.1)
    for _ in trange(epochs, desc="causes", unit="epoch"):
        for rows in torch.randperm(len(statistics)).split(_BATCH):
            others = SOLID_PLACES + torch.randperm(places - SOLID_PLACES)[:_OTHERS]
            taken = rows[:, None], torch.cat([torch.randperm(SOLID_PLACES)[:_SOLID], others])
            severity_logits, log_amounts, damage_logits = network(statistics[taken].float(), _SOLID)
            known = amounts[rows].isfinite()
            total = (
                F.binary_cross_entropy_with_logits(severity_logits, severities[rows], reduction="sum")
                + _AMOUNT_WEIGHT * F.l1_loss(log_amounts[known], amounts[rows][known], reduction="sum")
            ) / len(rows) + _DAMAGE_WEIGHT * F.binary_cross_entropy_with_logits(damage_logits, damage[taken].float())
            optimiser.zero_grad()
            total.backward()
            optimiser.step()
            schedule.step()
    return network.eval()


def save_causes(network: CauseNetwork, file: Path) -> None:
    with written_aside(file) as aside:
        aside.write_bytes(save({name: value.half() for name, value in network.state_dict().items()}))
