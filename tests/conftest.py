import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
REFERENCE = Path(os.environ.get("PITQMM_REFERENCE_DATA", ROOT.parent / "shared"))


@pytest.fixture(scope="session")
def reference():
    """The folder of reference data, which is not part of the repository."""
    if not (REFERENCE / "golden").is_dir():
        pytest.skip("no reference data; set PITQMM_REFERENCE_DATA to its folder")
    return REFERENCE


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A tiny mPLUG-Owl2 and Point-BERT, in the published layouts."""
    from pitqmm.model.config import PointEncoderConfig
    from pitqmm.model.random_weights import write_owl2, write_point_bert
    from tests import tiny

    folder = tmp_path_factory.mktemp("weights")
    write_owl2(folder / "owl2", tiny.OWL2)
    write_point_bert(folder / "point_bert.pt", PointEncoderConfig(**tiny.POINT_ENCODER))
    return folder


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """Three contents under 12 conditions, less the last cloud of a content that fold 1 trains on."""
    from pitqmm.data.synth.make import synthesise
    from pitqmm.data.synth.versions import Synthesis
    from pitqmm.io.write import write_ply
    from pitqmm.ratings.contents import partition
    from tests import tiny

    folder, names = tmp_path_factory.mktemp("data"), ["one", "two.v2", "=thrée <3"]
    for seed, name in enumerate(names):
        write_ply(folder / f"{name}.ply", tiny.blob(seed=seed))
    synthesise(
        [folder / f"{name}.ply" for name in names], folder / "synthetic", Synthesis(distortions=("wpc",)), workers=1
    )
    sheet, left_out = folder / "synthetic/scores.csv", f"{partition(names)[1][0]}_gsigma_4_tsigma_32".encode()
    sheet.write_bytes(b"".join(line for line in sheet.read_bytes().splitlines(True) if left_out not in line))
    return folder / "synthetic"


@pytest.fixture(scope="session")
def shards(synthetic):
    from pitqmm.cloud.recipe import Recipe
    from pitqmm.data.datasets import load_dataset
    from pitqmm.data.shards.writer import write_shards
    from tests import tiny

    write_shards(load_dataset(str(synthetic)), synthetic.parent / "shards", Recipe(**tiny.RECIPE), draws=3, workers=1)
    return synthetic.parent / "shards"


@pytest.fixture
def config(tmp_path, weights, shards):
    """The path of a config that trains the tiny model into `tmp_path / "run"`."""
    from tests import tiny

    return tiny.write_config(tmp_path / "config.json", weights, shards)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, weights, shards):
    """A finished run."""
    from pitqmm.__main__ import main
    from tests import tiny

    config = tiny.write_config(tmp_path_factory.mktemp("trained") / "config.json", weights, shards)
    assert main(["train", "--config", str(config), "--ranks", "1"]) == 0
    return config.parent / "run"
