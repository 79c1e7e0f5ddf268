import numpy as np
import pytest
from scipy.stats import spearmanr

from pitqmm.evaluation.ridge import fit_ridge


@pytest.mark.parametrize("content_count", [1, 6])
def test_fit_ridge_recovers_a_small_signal_beside_large_offsets(content_count):
    rng = np.random.default_rng(0)
    scores = rng.uniform(1, 5, 120)
    features = 100 + rng.normal(size=(120, 20))
    features[:, :5] = 100 + 1e-3 * (scores[:, None] + 0.3 * rng.normal(size=(120, 5)))
    regression = fit_ridge(features[:90], scores[:90], [str(index % content_count) for index in range(90)])
    assert spearmanr(regression.predict(features[90:]), scores[90:]).statistic > 0.95
