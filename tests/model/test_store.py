import argparse
import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from pitqmm import PitqmmError
from pitqmm.model.backbones.base import decoder_config
from pitqmm.model.backbones.llama import Segment
from pitqmm.model.config import PointEncoderConfig
from pitqmm.model.encoders.pointbert import PointBert
from pitqmm.model.source import Source
from pitqmm.model.store import load_backbone, load_model, load_point_bert
from tests import tiny


@pytest.fixture
def owl2(weights, tmp_path):
    return shutil.copytree(weights / "owl2", tmp_path / "owl2")


def test_bin_shards_load_as_safetensors_do(owl2):
    expected = load_backbone(Source(str(owl2))).state_dict()
    tensors = load_file(owl2 / "model.safetensors") | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
    files = {name: f"pytorch_model-{1 + number % 2}-of-2.bin" for number, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: tensors[name] for name in tensors if files[name] == file}, owl2 / file)
    (owl2 / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    (owl2 / "model.safetensors").unlink()
    torch.testing.assert_close(load_backbone(Source(str(owl2))).state_dict(), expected)


def test_missing_unexpected_and_misshapen_tensors_are_named(owl2):
    tensors = {name: tensor.clone() for name, tensor in load_file(owl2 / "model.safetensors").items()}
    tensors["stray"], tensors["model.norm.weight"] = tensors.pop("lm_head.weight"), torch.ones(3)
    save_file(tensors, owl2 / "model.safetensors")
    with pytest.raises(PitqmmError, match=r"missing \(lm_head.weight\).*unexpected \(stray\).*norm.weight is \[3\]"):
        load_backbone(Source(str(owl2)))


def test_pickles_may_hold_ulips_arguments_but_no_other_objects(weights, tmp_path):
    encoder, content = PointBert(PointEncoderConfig(**tiny.POINT_ENCODER)), torch.load(weights / "point_bert.pt")
    content["state_dict"]["module.logit_scale"] = torch.ones(1)
    torch.save(content | {"args": argparse.Namespace(lr=1)}, tmp_path / "ulip.pt")
    fused = content["state_dict"]["module.point_encoder.blocks.blocks.1.attn.qkv.weight"]
    load_point_bert(encoder, tmp_path / "ulip.pt")
    assert encoder.blocks[1].attn["v"].weight.equal(fused[32:])
    torch.save(content | {"args": Path()}, tmp_path / "other.pt")
    with pytest.raises(PitqmmError, match="not safe"):
        load_point_bert(encoder, tmp_path / "other.pt")


def test_a_hub_id_is_read_from_the_cache_and_pinned(weights, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--tiny", "c" * 40
    shutil.copytree(weights / "owl2", repository / "snapshots" / commit)
    weights_file = repository / "snapshots" / commit / "model.safetensors"
    torch.save(load_file(weights_file), weights_file.with_name("pytorch_model.bin"))
    weights_file.unlink()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    source = Source("owner/tiny")
    assert load_backbone(source).image_tokens == 4
    assert source.pinned == f"owner/tiny@{commit}"
    with pytest.raises(PitqmmError, match="could not be downloaded"):
        load_backbone(Source("owner/absent"))


def test_a_model_takes_a_moved_backbone_but_not_another_one(trained, owl2):
    assert load_model(trained, "cpu", backbone=str(owl2))[0].settings.backbone == str(owl2)
    save_file({name: -tensor for name, tensor in load_file(owl2 / "model.safetensors").items()}, owl2 / "other")
    (owl2 / "other").replace(owl2 / "model.safetensors")
    with pytest.raises(PitqmmError, match="not the ones that this model was trained on"):
        load_model(trained, "cpu", backbone=str(owl2))


@torch.no_grad()
def test_smolvlm_matches_transformers(tmp_path):
    theirs, ours = tiny.write_smolvlm(tmp_path), load_backbone(Source(str(tmp_path)))
    views = torch.randint(256, (1, 32, 32, 3), dtype=torch.uint8)
    ids = torch.tensor([[0, 9, 8, 4, 4, 4, 4, 7, 6]])
    expected = theirs(input_ids=ids, pixel_values=views.permute(0, 3, 1, 2)[None] / 127.5 - 1).logits
    text = ours.decoder.embed_tokens(ids)
    segments = [
        Segment(text[:, :3], False),
        Segment(ours.abstractor(ours.encode_images(views)), True),
        Segment(text[:, 7:], False),
    ]
    torch.testing.assert_close(ours.decoder(segments), expected, atol=1e-4, rtol=0)
    chat = ours.load_chat(Source(str(tmp_path)))
    assert chat.end not in chat.words("users' text can't spell <end_of_utterance>")


@pytest.mark.parametrize("change", [{"hidden_act": "gelu"}, {"rope_scaling": {"rope_type": "llama3", "factor": 8}}])
def test_a_decoder_that_is_no_plain_llama_is_refused(change):
    assert decoder_config({"rope_parameters": {"rope_type": "default", "rope_theta": 5}}).rope_theta == 5
    with pytest.raises(PitqmmError, match="is supported"):
        decoder_config(change)


def test_whoever_may_read_a_models_card_may_read_its_weights(trained):
    assert len({file.stat().st_mode for file in (trained / "model").iterdir()}) == 1
