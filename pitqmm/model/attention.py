"""Multi-head attention on (batch, tokens, width) tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

_QUERY_BLOCK_SIZE = 192


def split_heads(x: Tensor, head_count: int) -> Tensor:
    """Reshape (batch, tokens, width) to (batch, head_count, tokens, width / head_count)."""
    return x.unflatten(-1, (head_count, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """Invert `split_heads`."""
    return x.transpose(1, 2).flatten(2)


def compute_attention(query: Tensor, key: Tensor, value: Tensor, head_count: int) -> Tensor:
    """Compute unmasked attention on (batch, tokens, width) tensors."""
    query, key, value = (split_heads(x, head_count) for x in (query, key, value))
    return merge_heads(F.scaled_dot_product_attention(query, key, value))


def compute_causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute causal grouped-query attention on split heads. `query` is aligned with the last positions of `key`."""
    query_count, key_count, group_size = query.shape[2], key.shape[2], query.shape[1] // key.shape[1]
    if group_size > 1:
        key, value = key.repeat_interleave(group_size, 1), value.repeat_interleave(group_size, 1)
    if query_count == key_count:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)
    if query.requires_grad and query_count > key_count // 2:
        # With a short KV cache, zero-padding `query` is cheaper than the backward pass of a mask, and it compiles.
        padded_query = F.pad(query, (0, 0, key_count - query_count, 0))
        return F.scaled_dot_product_attention(padded_query, key, value, is_causal=True)[:, :, -query_count:]
    if query.is_cuda:
        from torch.nn.attention.bias import causal_lower_right  # imports torch's compiler, which takes a second

        return F.scaled_dot_product_attention(query, key, value, causal_lower_right(query_count, key_count))
    # The CPU kernel also computes masked positions, so each block of queries receives only the keys that it attends to.
    outputs, end = [], key_count - query_count
    for block in query.tensor_split(max(1, query_count // _QUERY_BLOCK_SIZE), dim=2):
        end += block.shape[2]
        mask = torch.ones(block.shape[2], end, dtype=torch.bool, device=query.device).tril(end - block.shape[2])
        outputs.append(F.scaled_dot_product_attention(block, key[:, :, :end], value[:, :, :end], mask))
    return torch.cat(outputs, dim=2)
