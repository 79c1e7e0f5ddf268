"""The baseline of a model that sees views alone: ridge regression on the features of the same frozen ViT."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from pitqmm.data.shards.reader import Shards
from pitqmm.evaluation.baselines import Split
from pitqmm.evaluation.results import Results
from pitqmm.model.answers import Wording
from pitqmm.model.devices import choose_device
from pitqmm.model.store import build, place
from pitqmm.training.config import TrainConfig
from pitqmm.training.features import FeatureCache, load_features
from pitqmm.training.ranks import wanted_device

_PENALTIES_PER_FEATURE = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
_MAX_INNER_FOLDS = 8


class RidgeBaseline:
    """Its inputs are the mean and the standard deviation of each feature over all tokens of a cloud's views."""

    def __init__(self, config: TrainConfig, training_shards: Shards) -> None:
        self._config, self._training_shards = config, training_shards
        self._get_pooled_features = cache(self._compute_pooled_features)

    def compute_results(self, splits: Sequence[Split]) -> Results:
        entries, scale = self._training_shards.entries, self._training_shards.description.scale
        folds = []
        for split in splits:
            assert scale and split.shards.description.scale
            regression = fit_ridge(
                self._get_pooled_features(self._training_shards)[split.training],
                scale.to_five(np.array([entries[index].mos for index in split.training])),
                [entries[index].content for index in split.training],
            )
            predictions = regression.predict(self._get_pooled_features(split.shards)[split.test])
            folds.append(split.results(split.shards.description.scale.from_five(predictions[None])))
        return Results.joined(folds)

    @torch.inference_mode()
    def _compute_pooled_features(self, shards: Shards) -> np.ndarray:
        """(clouds, 2 x width). The ViT runs only on the clouds that are not in the runs' feature cache."""
        settings = self._config.model
        views_only = settings.model_copy(update={"recipe": settings.recipe.model_copy(update={"patches": ()})})
        built, indices = build(views_only, Wording(), adapters=False), range(len(shards.entries))
        model = place(built.model, choose_device(wanted_device(self._config.engine)))
        feature_cache, rows = FeatureCache(self._config, built.pretrained, model, shards, indices), []
        for index in tqdm(indices, "pooling image features", unit="cloud"):
            features = load_features(model, shards, index, feature_cache)
            rows.append(torch.cat(torch.std_mean(features.flatten(0, 1).float(), dim=0)).cpu().numpy())
        return np.array(rows, np.float64)


def fit_ridge(features: np.ndarray, scores: np.ndarray, contents: Sequence[str]) -> Pipeline:
    """Standardise (samples, features) and fit. The penalty has the least squared error on held-out `contents`."""
    if (content_count := len(set(contents))) > 1:
        inner_folds = list(GroupKFold(min(content_count, _MAX_INNER_FOLDS)).split(features, groups=contents))
    else:
        inner_folds = list(KFold(min(len(scores), _MAX_INNER_FOLDS), shuffle=True, random_state=0).split(features))

    def compute_validation_error(regression: Pipeline) -> float:
        return float(np.square(cross_val_predict(regression, features, scores, cv=inner_folds) - scores).mean())

    candidates = (
        make_pipeline(StandardScaler(), Ridge(penalty * features.shape[1])) for penalty in _PENALTIES_PER_FEATURE
    )
    return min(candidates, key=compute_validation_error).fit(features, scores)
