"""Training a tiled network on examples."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch.nn.functional import huber_loss, softplus

from meshqa.learned.labels import CLEAN
from meshqa.learned.tiled import Statistics, forward

WIDTH, DESCRIPTION = 64, 48
ORIGINALS, VERSIONS, TILES = 12, 6, 40
"""A batch has so many versions of each of so many originals, and so many tiles of each."""
CLEAN_WEIGHT = 6


def train(examples: dict[str, np.ndarray], path: Path, members: int, steps: int) -> None:
    each = [_member(examples, steps, seed) for seed in range(members)]
    save_file({name: np.stack([weights[name] for weights in each]).astype(np.float16) for name in each[0]}, path)


def _member(examples: dict[str, np.ndarray], steps: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    weights = _initial(examples)
    optimiser = torch.optim.AdamW(
        [each for each in weights.values() if each.requires_grad], weight_decay=0.1, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.1)
    groups = [np.flatnonzero(examples["original"] == each) for each in np.unique(examples["original"])]
    chances = np.array([len(group) ** 0.8 for group in groups])
    ladders = np.unique([note.split()[0] for note in examples["note"]], return_inverse=True)[1]
    counts = np.count_nonzero(examples["weights"], axis=1)
    for _ in range(steps):
        chosen = rng.choice(len(groups), ORIGINALS, p=chances / chances.sum())
        rows = np.array([np.resize(rng.permutation(groups[group]), VERSIONS) for group in chosen])
        # Versions of one original have nearly the same tiles, so they are compared at the same places.
        tiles = (rng.integers(256, size=(ORIGINALS, 1, 1)) + np.arange(TILES)) % counts[rows, None]
        shares, whole = examples["weights"][rows[..., None], tiles], examples["whole"][rows]
        whole += 0.15 * weights["whole_deviation"].numpy() * rng.standard_normal((ORIGINALS, 1, whole.shape[2]))
        batch = (examples["tiles"][rows[..., None], tiles], shares / shares.sum(axis=2, keepdims=True), whole)
        statistics = Statistics(*(torch.from_numpy(array).float() for array in batch))
        optimiser.zero_grad()
        _objective(weights, statistics, torch.tensor(examples["losses"][rows]), torch.tensor(ladders[rows])).backward()
        optimiser.step()
        schedule.step()
    return {name: each.detach().numpy() for name, each in weights.items()}


def _objective(
    weights: dict[str, torch.Tensor], statistics: Statistics, losses: torch.Tensor, ladders: torch.Tensor
) -> torch.Tensor:
    estimate = forward(weights, statistics, softplus, torch.tanh)
    label, score, local = (
        (CLEAN - 1) * torch.exp(-each) for each in (losses.norm(dim=2), estimate.loss, estimate.local)
    )
    clean = losses.sum(dim=2) == 0
    error = (huber_loss(score, label, reduction="none", delta=0.5) * torch.where(clean, CLEAN_WEIGHT, 1)).mean()

    comparable = (ladders[:, :, None] == ladders[:, None]) | clean[:, :, None]
    better = comparable & (label[:, :, None] > label[:, None] + 0.02)
    order = (softplus(10 * (score[:, None] - score[:, :, None])) * better).sum() / better.sum().clamp(min=1)

    shares = losses**2 / (losses**2).sum(dim=2, keepdim=True).clamp(min=1e-3)
    causes = -(shares * estimate.causes.log_softmax(dim=2)).sum(dim=2).mean()
    places = (huber_loss(local, label[..., None].expand_as(local), reduction="none") * statistics.weights).sum(2).mean()
    return error + 0.1 * order + 0.1 * causes + 0.3 * places


def _initial(examples: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    tiles, whole = examples["tiles"][:, 0].astype(np.float32), examples["whole"]
    weights = {}
    for name, values in {"tiles": tiles, "whole": whole}.items():
        weights[f"{name}_mean"] = torch.tensor(values.mean(axis=0)).half().float()
        weights[f"{name}_deviation"] = torch.tensor(values.std(axis=0) + 0.02).half().float()
    sizes = {
        "tile_1": (tiles.shape[1], WIDTH),
        "tile_2": (WIDTH, DESCRIPTION),
        "local": (DESCRIPTION, 1),
        "pooled": (DESCRIPTION, WIDTH),
        "means": (tiles.shape[1], WIDTH),
        "whole": (whole.shape[1], WIDTH),
        "head": (WIDTH, WIDTH),
        "loss": (WIDTH, 1),
        "causes": (WIDTH, examples["losses"].shape[1]),
    }
    for name, (inputs, outputs) in sizes.items():
        weights[name] = (0.6 * torch.randn(inputs, outputs) / inputs**0.5).requires_grad_()
        weights[f"{name}_bias"] = torch.zeros(outputs, requires_grad=True)
    return weights
