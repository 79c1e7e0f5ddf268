"""`model.centre_answers`: a uniform initial answer distribution for a truncated decoder. This is not in the paper.

The LM head was never trained on the output of an early layer. After one layer of SmolVLM, the logit of "good" exceeds
that of "fair" by ten for any input, and removing that bias by training saturates the attention.
"""

import torch
from torch import Tensor, nn

from pitqmm.model.pitqmm import PitQmm


class CentredNorm(nn.RMSNorm):
    """The decoder's final norm, minus the trainable vector `origin`."""

    def __init__(self, norm: nn.RMSNorm, origin: Tensor) -> None:
        super().__init__(list(norm.normalized_shape), norm.eps)
        self.weight, self.origin = norm.weight, nn.Parameter(origin)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) - self.origin


@torch.no_grad()
def centre_answers(model: PitQmm) -> None:
    """Install a `CentredNorm` whose origin is the norm's output for the text-only prompt, at the first branch point."""
    decoder, prompt, outputs = model.backbone.decoder, model.prompt, []
    ids = [*prompt.prefix_ids, *prompt.shared_turn_ids, prompt.trie.paths[0, 0]]
    with decoder.norm.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        decoder(model.embed_text(ids, 1), output_length=1)
    decoder.norm = CentredNorm(decoder.norm, outputs[0].flatten().float())
