"""The opening text is the same for every sample, and sees nothing of them. So a training step computes it once."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pitqmm.model.backbones.llama import KeyValue


class SharedOpening:
    """Its KV cache, for the `micro_batches` of one step, each of which runs backward before the next runs forward.

    All but the last get a detached copy, which collects their gradients. The last gets the cache itself, and its
    backward pass carries those gradients through the opening too. The samples share the opening's dropout masks.
    """

    def __init__(self, micro_batches: int) -> None:
        self._left = micro_batches
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def cache(self, prefill: Callable[[], list[KeyValue]]) -> list[KeyValue]:
        if not self._left:
            raise RuntimeError("a SharedOpening serves one step; make another for the next")
        if not self._pairs:
            # A second length would make torch compile the layers again, for dynamic shapes.
            with torch.compiler.set_stance("force_eager"):
                tensors = [tensor for key_value in prefill() for tensor in key_value]
            # The copies are float32, since gradients summed in bf16 would lose the small ones.
            self._pairs = [(each, each.detach().float().requires_grad_(each.requires_grad)) for each in tensors]
        self._left -= 1
        tensors = [copy.to(each.dtype) if self._left else _with_gradient_of(each, copy) for each, copy in self._pairs]
        return list(zip(tensors[::2], tensors[1::2], strict=True))


def _with_gradient_of(tensor: Tensor, copy: Tensor) -> Tensor:
    if copy.grad is not None:
        tensor.register_hook(partial(torch.add, copy.grad.to(tensor.dtype)))
    return tensor
