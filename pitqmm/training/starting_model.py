"""The trained model that a config's `start_from` names, and the checks that a run is compatible with it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pitqmm.common.errors import PitqmmError
from pitqmm.data.shards.reader import Shards
from pitqmm.model.card import CARD, Card, find_model
from pitqmm.training.config import TrainConfig

# The keys of `model` that may differ from the starting model's, since its trained weights remain valid.
_MUTABLE_KEYS = (
    "backbone",
    "precision",
    "turn_to_axes",
    "lora.dropout",
    "point_encoder.drop_path",
    "point_encoder.weights",
)


@dataclass(frozen=True)
class StartingModel:
    name: Path
    folder: Path
    card: Card

    @classmethod
    def of(cls, config: TrainConfig) -> Self | None:
        """Return the model `config.start_from`, or None if that is null. Raise if its architecture differs."""
        if not config.start_from:
            return None
        directory = find_model(config.start_from, config.model.task)
        card = Card.read(directory / CARD)
        if changes := [
            change for change in card.model.differences(config.model) if not change.startswith(_MUTABLE_KEYS)
        ]:
            raise PitqmmError(
                f"start_from={config.start_from}: its model settings differ from the config's ({'; '.join(changes)}); "
                "omit those keys from `model` to inherit them"
            )
        return cls(config.start_from, directory, card)

    @property
    def contents(self) -> tuple[str, ...]:
        """The training contents of this model and of the models that it started from."""
        return tuple(sorted({*self.card.data.contents, *self.card.data.inherited_contents}))

    def seen_in(self, shards: Shards) -> set[str]:
        """Return the contents of `shards` that this model was trained on.

        A content name such as `banana` is not unique, so the dataset name or a cloud name must match too.
        """
        training_data, cloud_names = self.card.data, set(self.card.data.clouds)
        is_same_dataset = shards.description.name == training_data.dataset
        return {
            entry.content
            for entry in shards.entries
            if (is_same_dataset or entry.name in cloud_names) and entry.content in training_data.contents
        }

    def check_dataset(self, shards: Shards, test_contents: Collection[str], distortions: tuple[str, ...]) -> None:
        """Raise if this model was trained on all `test_contents`, or cannot predict one of `distortions`."""
        if test_contents and self.seen_in(shards).issuperset(test_contents):
            fold = self.card.data.fold
            raise PitqmmError(
                f"start_from={self.name}: all contents of the test fold are in this model's training set. "
                f"Set stage2.fold={f'{fold} or null' if fold else 'null'}"
            )
        if unknown_distortions := set(distortions) - set(self.card.wording.distortions):
            distortion = min(unknown_distortions)
            raise PitqmmError(
                f"start_from={self.name}: this model cannot predict the distortion '{distortion}' in "
                f"{shards.folder}; exclude it with stage2.repeats.{distortion}=0, or train without start_from"
            )

    def check_fingerprints(self, fingerprints: dict[str, str]) -> None:
        if fingerprints != self.card.pretrained:
            raise PitqmmError(
                f"start_from={self.name}: this model was trained with other pretrained weights than the config's; "
                "specify those with model.backbone and model.point_encoder.weights"
            )
