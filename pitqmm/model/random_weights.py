"""Checkpoints with random weights in the published layouts, for `pitqmm check`, the tests and the benchmarks."""

import io
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceTrainer
from torch import Tensor, nn

from pitqmm.model.answers import LEVELS, Wording
from pitqmm.model.backbones.owl2 import SYSTEM_PROMPT, Owl2
from pitqmm.model.config import PointEncoderConfig
from pitqmm.model.encoders.pointbert import PointBert


def write_owl2(directory: Path, config: dict[str, Any], extra_text: str = "", device: str = "cpu") -> None:
    """Write an mPLUG-Owl2 of the sizes in `config`, with a tokenizer trained on the prompt and on `extra_text`.

    The values are generated on `device`; at full size, a CPU takes minutes.
    """
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps({"model_type": "mplug_owl2"} | config))
    with torch.device("meta"):
        model = Owl2(config)
    tensors = _generate_parameters(model, torch.bfloat16, device)
    published_tensors = {model.get_published_name(name): tensor for name, tensor in tensors.items()}
    save_file(published_tensors, directory / "model.safetensors")
    template, tokenizer_buffer = Wording(), io.BytesIO()
    lines = [SYSTEM_PROMPT, f"USER: {template.task}", f"{template.question} ASSISTANT: {template.answer}"]
    SentencePieceTrainer.train(
        sentence_iterator=iter(filter(None, [*lines, extra_text, *LEVELS])),
        model_writer=tokenizer_buffer,
        model_type="bpe",
        vocab_size=model.decoder.config.vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        minloglevel=2,
    )
    (directory / "tokenizer.model").write_bytes(tokenizer_buffer.getvalue())


def write_point_bert(path: Path, config: PointEncoderConfig) -> None:
    """Write a Point-BERT of the sizes in `config`, with PointLLM's tensor names and fused qkv matrices."""
    model = PointBert(config)
    tensors, published_tensors = model.state_dict() | _generate_parameters(model, torch.float32), {}
    for name, tensor in tensors.items():
        if ".attn.q." in name:
            tensor = torch.cat([tensors[name.replace(".q.", f".{projection}.")] for projection in "qkv"])
            name = name.replace(".q.", ".qkv.")
        elif ".attn.k." in name or ".attn.v." in name:
            continue
        tensor = tensor[..., None] if "_conv." in name and tensor.ndim == 2 else tensor
        published_tensors[f"module.point_encoder.{name.replace('blocks.', 'blocks.blocks.')}"] = tensor
    torch.save({"state_dict": published_tensors}, path)


def _generate_parameters(module: nn.Module, dtype: torch.dtype, device: str = "cpu") -> dict[str, Tensor]:
    """Generate seeded values for the parameters of `module`, scaled so that activations have a magnitude near 1."""
    generator, tensors = torch.Generator(device).manual_seed(0), {}
    for name, parameter in module.named_parameters():
        values = torch.randn(parameter.shape, generator=generator, device=device)
        values = values * parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1 * values + name.endswith("weight")
        tensors[name] = values.to(dtype).cpu()
    return tensors
