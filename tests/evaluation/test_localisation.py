import json

import numpy as np
import pytest

import pitqmm
from pitqmm.__main__ import main
from pitqmm.cloud.octants import octant_bounds
from pitqmm.cloud.recipe import Recipe
from pitqmm.commands import starter
from pitqmm.data.dataset import Dataset, Description, Item
from pitqmm.data.shards.reader import Shards
from pitqmm.data.shards.writer import write_shards
from pitqmm.data.synth.cases import Mix
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.evaluation.evaluate import populated_octants
from pitqmm.evaluation.localisation import LocalisationResults, LocalisationRow
from pitqmm.io.write import write_ply
from pitqmm.scoring import cause_examples
from tests import tiny


def test_the_figures_and_the_confusion_matrix():
    cases = [
        ("holes", 1, "holes", 1),
        ("holes", 2, "contrast", 2),
        ("holes", 3, "none", None),
        ("contrast", 4, "holes", 5),
        ("none", None, "none", None),
        ("none", None, "holes", 8),
    ]
    results = LocalisationResults("set", [LocalisationRow("file", "content", *case, 0.5) for case in cases])
    record = results.record()
    assert (record["identification"], record["localisation"], record["false_alarms"]) == (0.25, 0.5, 0.5)
    assert record["confusion"]["holes"] == {"none": 1, "contrast": 1, "holes": 1}
    assert "25.0% of the distorted clouds get the right distortion" in results.describe()


def test_shards_show_the_empty_octants_that_locate_finds_in_the_file(tmp_path):
    xyz = tiny.blob().xyz
    write_ply(path := tmp_path / "slope.ply", cloud := pitqmm.Cloud(xyz[:, [0, 0, 2]]))
    dataset = Dataset(Description(name="set", task="localisation"), [Item("slope", path, "slope")])
    write_shards(dataset, tmp_path / "shards", recipe := Recipe(**tiny.OCTANTS), draws=1, workers=1)
    populated = populated_octants(Shards(tmp_path / "shards", "localisation", recipe), 0).tolist()
    assert populated == np.isfinite(octant_bounds(cloud.xyz)[:, 0, 0]).tolist() == [True, False] * 4


@pytest.mark.parametrize("backbone", ["smolvlm", "owl2"])
def test_one_command_trains_a_starter_on_either_backbone(backbone, tmp_path, weights, monkeypatch, capsys):
    small = {"points": 3000, "sample": 3, "distortions": ("pristine", "paper")}
    monkeypatch.setattr(starter, "SETS", {task: {"training": [small], "test": [small]} for task in starter.SETS})
    monkeypatch.setattr(cause_examples, "PARTS", [cause_examples.Part(0, "none", 3000, Mix(2, 1, 1))])
    [mesh, _] = write_shapes(tmp_path / "meshes", 2)
    tiny.write_smolvlm(tmp_path / "smolvlm")
    settings = {"backbone": tmp_path / "smolvlm" if backbone == "smolvlm" else weights / "owl2", "image_size": "null"}
    settings |= {"decoder_layers": 2, "recipe.groups": 6}
    overrides = [*(f"model.{key}={value}" for key, value in settings.items()), "stage2.epochs=2", "stage2.batch_size=2"]
    command = ["starter", str(tmp_path / "meshes"), "--out", str(tmp_path / "out"), *overrides]
    assert main([*command, 'stage2.repeats={"typo":2}']) == 1
    assert "starts with 'typo'" in capsys.readouterr().err
    assert main(command) == 0
    assert "get the right octant" in capsys.readouterr().out
    exported = json.loads((tmp_path / "out/starter/localisation/model.json").read_text())
    assert len(exported["data"]["contents"]) == 1 and not exported["data"]["shards"]
    model = pitqmm.load(tmp_path / "out/starter")
    assert 1 < model.score(mesh).score < 5
    assert model.choice.causes == tmp_path / "out/starter/causes/weights.safetensors"
    assert model.locate(mesh).distortion in ("none", *exported["wording"]["distortions"])
    with pytest.raises(pitqmm.PitqmmError, match="not a rating model; it is for `pitqmm locate`"):
        pitqmm.load(tmp_path / "out/localisation").score(mesh)
