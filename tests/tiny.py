"""Tiny data and models that exercise the real code path."""

import json

import numpy as np

from pitqmm.io.cloud import Cloud

RECIPE = {"view_size": 32, "point_radius": 0.05, "patch_points": 64, "groups": 6, "group_size": 8}
OCTANTS = RECIPE | {"patches": ["octant"] * 8}
POINT_ENCODER = {"width": 16, "depth": 2, "heads": 2, "group_widths": [8, 8, 16, 16], "drop_path": 0.0}
LAYER_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
OWL2 = LAYER_SIZES | {
    "vocab_size": 600,
    "visual_config": {
        "visual_model": LAYER_SIZES | {"image_size": 28},
        "visual_abstractor": LAYER_SIZES | {"encoder_hidden_size": 32, "grid_size": 2, "num_learnable_queries": 3},
    },
}


def blob(point_count=3000, seed=0):
    """Return a cloud on a random ellipsoid, with smoothly varying colours."""
    rng = np.random.default_rng(seed)
    xyz = rng.normal(size=(point_count, 3))
    xyz /= np.linalg.norm(xyz, axis=1, keepdims=True)
    return Cloud(xyz * rng.uniform(0.4, 1, 3), (1 + np.sin(xyz @ rng.normal(0, 3, (3, 3)))) / 2)


def write_smolvlm(directory):
    """Create a tiny SmolVLM with `transformers`, save it to `directory`, and return it."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    from pitqmm.model.answers import LEVELS

    torch.manual_seed(0)
    text_config = LAYER_SIZES | {
        "model_type": "llama",
        "vocab_size": 400,
        "num_key_value_heads": 1,
        "rope_theta": 5000.0,
    }
    text_config |= {"pad_token_id": 0, "initializer_range": 0.2}
    vision_config = LAYER_SIZES | {"image_size": 32, "patch_size": 8}
    config = Idefics3Config(
        text_config=text_config, vision_config=vision_config, scale_factor=2, image_token_id=4, pad_token_id=0
    )
    model = Idefics3ForConditionalGeneration(config).eval()
    model.save_pretrained(directory)
    tokenizer = ByteLevelBPETokenizer()
    special_tokens = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]
    corpus = [" " + " ".join(LEVELS)] * 2
    tokenizer.train_from_iterator(corpus, 400, show_progress=False, special_tokens=special_tokens)
    tokenizer.save(str(directory / "tokenizer.json"))
    return model


def model_settings(pretrained_directory):
    return {
        "backbone": str(pretrained_directory / "owl2"),
        "precision": "fp32",
        "recipe": RECIPE,
        "point_encoder": POINT_ENCODER | {"weights": str(pretrained_directory / "point_bert.pt")},
        "projector_widths": [16, 24],
        "lora": {"rank": 2, "alpha": 4, "dropout": 0.0},
    }


def write_config(path, pretrained_directory, shard_directory):
    """Write a config that trains on two of the three contents: 16 captions, and a prime number (23) of clouds."""
    stage = {"epochs": 1, "batch_size": 6, "learning_rate": 1e-3}
    config = {
        "output": str(path.parent / "run"),
        "cache": str(path.parent / "cache"),
        "model": model_settings(pretrained_directory),
        "stage1": stage | {"shards": str(shard_directory / "captions")},
        "stage2": stage | {"shards": str(shard_directory), "epochs": 2},
    }
    path.write_text(json.dumps(config))
    return path


def metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]
