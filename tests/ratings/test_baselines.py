"""Known figures on WPC, which hold only if the sheet, the folds and the statistics are all right."""

import numpy as np
import pytest
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVR

from pitqmm.data.datasets.catalogue import CATALOGUE
from pitqmm.ratings.sheet import FILE
from pitqmm.ratings.summary import summarise
from pitqmm.ratings.table import read_table

WPC = CATALOGUE["wpc"]


@pytest.fixture(scope="module")
def ratings(reference):
    return WPC.read_labels(reference / "data/labels/wpc/WPC_MOS.xlsx")


def cross_validated_srocc(ratings, scheme, predict):
    mos, contents = np.array([rating.score for rating in ratings]), np.array([rating.content for rating in ratings])
    parts = []
    for number, fold in enumerate(WPC.description.folds_of(scheme), 1):
        test = np.isin(contents, fold)
        parts.append((predict(mos, ~test, test), mos[test], contents[test], np.full(test.sum(), number)))
    return summarise(*map(np.concatenate, zip(*parts, strict=True))).over_seeds.mean["srocc"]


@pytest.mark.parametrize(("scheme", "expected"), [("standard", 0.63), ("authors", 0.65)])
def test_an_svr_on_the_features_of_nr_3dqa(reference, ratings, scheme, expected):
    table = read_table(reference / "data/labels/nr-3dqa-features/wpc_features.csv", [FILE])
    rows = {name.replace("_rounded", ""): row for row, name in enumerate(table.texts("file"))}
    features = minmax_scale(np.transpose([table.numbers(column) for column in range(1, len(table.header))]))
    features = features[[rows[rating.file] for rating in ratings]]

    def predict(mos, train, test):
        return 100 * SVR().fit(features[train], mos[train] / 100).predict(features[test])

    assert cross_validated_srocc(ratings, scheme, predict) == pytest.approx(expected, abs=0.01)


def test_the_mean_of_each_condition(ratings):
    conditions = np.array([rating.file.removeprefix(rating.content) for rating in ratings])

    def predict(mos, train, test):
        return [mos[train & (conditions == condition)].mean() for condition in conditions[test]]

    assert cross_validated_srocc(ratings, "standard", predict) == pytest.approx(0.884, abs=0.0005)
