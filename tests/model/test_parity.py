"""Parity with the outputs of the original implementations, for each set of golden tensors (see `golden/README.md`)."""

import json
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from pitqmm.cloud.sampling import find_groups
from pitqmm.model.backbones.llama import Segment
from pitqmm.model.backbones.owl2 import Owl2, compute_position_tables
from pitqmm.model.batch import Batch, PointTensors
from pitqmm.model.config import ModelConfig, PointEncoderConfig
from pitqmm.model.encoders.factory import create_point_tokenizer, load_point_bert
from pitqmm.model.encoders.pointbert import PointBert
from pitqmm.model.pitqmm import POINT_START_INDEX, PitQmm
from pitqmm.model.source import Source
from pitqmm.model.store import load_backbone
from tests.conftest import REFERENCE

CANDIDATE_PATHS = (*REFERENCE.glob("golden/model/*"), *Path(__file__).parent.glob("golden/*"))
GOLDEN_DIRECTORIES = {path.name: path for path in CANDIDATE_PATHS if path.is_dir()}
IMAGE_PLACEHOLDER_ID, IGNORE_INDEX = -200, -100


@pytest.fixture(params=sorted(GOLDEN_DIRECTORIES))
def golden_directory(request):
    with torch.no_grad():
        yield GOLDEN_DIRECTORIES[request.param]


def record_output(module, outputs, name):
    def store_output(module, inputs, output):
        outputs.setdefault(name, output[0] if isinstance(output, tuple) else output)

    module.register_forward_hook(store_output)


def concatenate_segments(segments):
    return {
        "inputs_embeds": torch.cat([segment.tokens for segment in segments], dim=1),
        "modality": torch.tensor([[int(segment.is_visual) for segment in segments for _ in segment.tokens[0]]]),
    }


def run_decoder(backbone, golden, images):
    """Replace the image placeholders of the golden prompt with `images`, and run the decoder."""
    decoder, [ids], [labels] = backbone.decoder, golden["input_ids"].tolist(), golden["labels"].tolist()
    images, segments, expanded_labels = iter(images), [], []
    for is_visual, span in groupby(zip(ids, labels, strict=True), lambda pair: pair[0] == IMAGE_PLACEHOLDER_ID):
        span_ids, span_labels = zip(*span, strict=True)
        tokens = (
            torch.cat([next(images) for _ in span_ids]) if is_visual else decoder.embed_tokens(torch.tensor(span_ids))
        )
        segments.append(Segment(tokens[None], is_visual))
        expanded_labels += [IGNORE_INDEX] * len(tokens) if is_visual else span_labels
    logits = decoder(segments)
    loss = torch.nn.functional.cross_entropy(logits[0, :-1], torch.tensor(expanded_labels[1:]))
    return concatenate_segments(segments) | {"logits": logits, "loss": loss}


def assert_matches_golden(actual, golden, input_names):
    assert actual.keys() == golden.keys() - input_names
    for name, tensor in actual.items():
        torch.testing.assert_close(tensor, golden[name], atol=1e-4, rtol=0, check_dtype=False, msg=f"{name} differs")


def test_backbone_outputs_match_golden(golden_directory):
    golden, backbone, actual = (
        load_file(golden_directory / "image_text.safetensors"),
        load_backbone(Source(str(golden_directory))),
        {},
    )
    record_output(backbone.vision.embeddings, actual, "vit_embeddings")
    record_output(backbone.decoder.layers[0], actual, "layer0_output")
    record_output(backbone.decoder.norm, actual, "final_hidden")
    actual["vit_output"] = backbone.vision(golden["pixel_values"])
    actual["abstractor_output"] = backbone.abstractor(actual["vit_output"])
    attention = backbone.abstractor.layers[0].attention
    actual |= {"query_pos": attention.q_pos_embed, "key_pos": attention.k_pos_embed}
    actual |= run_decoder(backbone, golden, actual["abstractor_output"])
    actual["text_logits"] = backbone.decoder([Segment(backbone.decoder.embed_tokens(golden["text_input_ids"]), False)])
    assert_matches_golden(actual, golden, {"input_ids", "labels", "pixel_values", "text_input_ids"})


def test_compute_position_tables_matches_golden(golden_directory):
    golden = load_file(golden_directory / "image_text.safetensors")
    tables = compute_position_tables(load_backbone(Source(str(golden_directory)))._abstractor_config)
    torch.testing.assert_close(tables["q_pos_embed"], golden["query_pos"], atol=1e-4, rtol=0)
    torch.testing.assert_close(tables["k_pos_embed"], golden["key_pos"], atol=1e-4, rtol=0)


class GoldenPitQmm(PitQmm):
    """The golden model. Its prompt has text between the images and <p_start>, where Table 1 has none."""

    def __init__(self, golden_directory, ids_before_points):
        sizes, backbone = (
            json.loads((golden_directory / "point_config.json").read_text()),
            load_backbone(Source(str(golden_directory))),
        )
        encoder = PointEncoderConfig(
            width=sizes["trans_dim"],
            depth=sizes["depth"],
            heads=sizes["num_heads"],
            group_widths=(128, 256, 512, sizes["encoder_dims"]),
        )
        config = ModelConfig(point_encoder=encoder, projector_widths=sizes["projection_hidden_dim"])
        prompt = SimpleNamespace(chat=SimpleNamespace(image_prefix_ids=(), image_suffix_ids=()))
        super().__init__(config, backbone, create_point_tokenizer(config, backbone.decoder.config.hidden_size), prompt)
        self.ids_before_points = ids_before_points
        load_point_bert(self.points.encoder, golden_directory / "point_encoder.safetensors")
        projector = load_file(golden_directory / "point_projector.safetensors")
        self.points.projector.load_state_dict(
            {name.removeprefix("model.point_proj."): tensor for name, tensor in projector.items()}
        )
        self.learned["markers"].weight.copy_(backbone.decoder.embed_tokens.weight[-2:])

    def embed_marker(self, marker_index, batch_size):
        text_segments = self.embed_text(self.ids_before_points, batch_size) if marker_index == POINT_START_INDEX else []
        return text_segments + super().embed_marker(marker_index, batch_size)


def group_points(clouds, sizes):
    group_indices = [find_groups(points[:, :3].numpy(), sizes["num_group"], sizes["group_size"]) for points in clouds]
    groups = torch.stack([points[indices.astype(int)] for points, indices in zip(clouds, group_indices, strict=True)])
    centres = groups[:, :, 0, :3].clone()
    groups[..., :3] -= centres[:, :, None]
    return PointTensors(groups[None], centres[None], torch.zeros(1, *groups.shape[:2], 0))


def test_forward_on_points_images_and_text_matches_golden(golden_directory):
    golden, actual = load_file(golden_directory / "point_image_text.safetensors"), {}
    [ids], vocabulary_size = golden["input_ids"], golden["logits"].shape[-1]
    image_index, start_index, end_index = (
        ids.tolist().index(token) for token in (IMAGE_PLACEHOLDER_ID, vocabulary_size - 2, vocabulary_size - 1)
    )
    model = GoldenPitQmm(golden_directory, ids[image_index + 1 : start_index]).eval()
    points = group_points(golden["points"], json.loads((golden_directory / "point_config.json").read_text()))
    next_tokens = torch.nn.functional.pad(golden["labels"][:, end_index + 2 :, None], (0, 0, 0, 1), value=IGNORE_INDEX)
    features, loss_weights = model.backbone.vision(golden["pixel_values"])[None], (next_tokens != IGNORE_INDEX).float()
    batch = Batch(ids[:image_index], features, points, ids[None, end_index + 1 :], next_tokens, loss_weights)

    record_output(model.points.encoder.encoder, actual, "group_features")
    record_output(model.points.encoder, actual, "encoder_output")
    record_output(model.points.projector, actual, "point_tokens")
    record_output(model.backbone.decoder, actual, "logits")
    actual["loss"] = model(batch, compute_all_logits=True) / loss_weights.sum()
    actual |= concatenate_segments(model.embed_batch(batch)) | {
        "centres": points.centres[0],
        "point_tokens": actual["point_tokens"][0],
    }
    assert_matches_golden(actual, golden, {"input_ids", "labels", "pixel_values", "points"})
    torch.testing.assert_close(model(batch) / loss_weights.sum(), golden["loss"], atol=1e-4, rtol=0)


def list_published_keys():
    """List the tensor names of q-future/one-align, independently of the model's code."""

    def list_parameter_keys(*names):
        return [f"{name}.{suffix}" for name in names for suffix in ("weight", "bias")]

    vit_keys = ["embeddings.cls_token", "embeddings.position_embedding", "embeddings.patch_embed.weight"]
    vit_keys += list_parameter_keys("embeddings.pre_layernorm", "post_layernorm")
    layer_keys = list_parameter_keys(
        "input_layernorm", "post_attention_layernorm", "self_attn.query_key_value", "self_attn.dense"
    )
    vit_keys += [
        f"encoder.layers.{index}.{name}"
        for index in range(24)
        for name in layer_keys + list_parameter_keys("mlp.fc1", "mlp.fc2")
    ]
    layer_keys = list_parameter_keys(
        "norm1", "normk", "output.norm2", "output.out_proj", "attention.query", "attention.key"
    )
    layer_keys += list_parameter_keys(
        "attention.value", *(f"output.mlp.{name}" for name in ("w1", "w2", "w3", "ffn_ln"))
    )
    layer_keys += ["attention.q_pos_embed", "attention.k_pos_embed"]
    abstractor_keys = ["query_embeds", "vit_eos", *list_parameter_keys("visual_fc")]
    abstractor_keys += [f"encoder.layers.{index}.crossattention.{name}" for index in range(6) for name in layer_keys]
    multiway_modules = ("self_attn.k_proj", "self_attn.v_proj", "input_layernorm", "post_attention_layernorm")
    layer_keys = ["self_attn.q_proj", "self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
    layer_keys += [f"{name}.multiway.{branch}" for name in multiway_modules for branch in (0, 1)]
    return {
        *(f"model.vision_model.{name}" for name in vit_keys),
        *(f"model.visual_abstractor.{name}" for name in abstractor_keys),
        *(f"model.layers.{index}.{name}.weight" for index in range(32) for name in layer_keys),
        *("model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"),
    }


def test_default_owl2_has_published_tensor_names_and_sizes():
    with torch.device("meta"):
        model = Owl2({})
    tensors = {model.get_published_name(name): tensor for name, tensor in model.state_dict().items()}
    assert len(tensors) == 862
    assert tensors.keys() == list_published_keys()
    assert sum(parameter.numel() for parameter in model.parameters()) == 8_197_859_328
    assert 2 * sum(tensor.numel() for tensor in tensors.values()) == 16_409_100_288


def test_default_point_bert_has_published_parameter_count():
    assert sum(parameter.numel() for parameter in PointBert(PointEncoderConfig()).parameters()) == 21_859_200
