"""Running an encoder so that a source sees only itself, and nothing sees a dropped source."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from elf_lightning.core.batch import Batch, rows_where, to_device
from elf_lightning.layers import graphs
from elf_lightning.layers.blocks import Stack
from elf_lightning.networks.embedders.loading import Pretrained
from elf_lightning.runtime.errors import require

_HIDDEN = torch.finfo(torch.bfloat16).min


def visible_positions(batch: Batch, is_dropped: Tensor, device: torch.device) -> Tensor:
    """(B, 1, L, L): whether a query sees a key. Without any source all queries agree, and it is (B, 1, 1, L)."""
    others_see = to_device(batch.is_valid & ~is_dropped, device)[:, None, None, :]
    if not batch.is_source.any():
        return others_see
    is_source = to_device(batch.is_source, device)
    return torch.where(is_source[:, None, :, None], is_source[:, None, None, :], others_see)


def encode_with_t5(model: Any, batch: Batch, is_dropped: Tensor, blocks: Stack) -> Tensor:
    """One pass under the paper's mask. Its blocks get the mask and the position bias as one tensor, made once.

    They take their precision and their compilation from the network's `blocks`.
    """
    device, length = model.device, batch.tokens.shape[1]
    tokens, visible = to_device(batch.tokens, device), visible_positions(batch, is_dropped, device)
    if model.config.model_type == "umt5":  # each of its blocks has a bias of its own
        return model(input_ids=tokens, attention_mask=torch.where(visible, 0.0, _HIDDEN)).last_hidden_state
    bias = _position_bias(model.block[0].layer[0].SelfAttention, length, device, blocks.bf16)
    # Only distances matter to T5, so the first columns are left out where every row has dropped them.
    start = min(int(is_dropped.all(0).cumprod(0).sum()), length - 1)
    if start:
        tokens, visible, bias = tokens[:, start:], visible[..., start:, start:], bias[..., start:, start:]
    h, bias = model.embed_tokens(tokens), torch.where(visible, bias, _HIDDEN)
    for block in model.block:  # another length would get a graph of its own
        h = graphs.run(_block, block, h, bias, as_graph=blocks.compiled and not start)
    h = model.final_layer_norm(h)
    return F.pad(h, (0, 0, start, 0)) if start else h


@lru_cache(maxsize=2)
def _position_bias(attention: Any, length: int, device: torch.device, bf16: bool) -> Tensor:
    bias = attention.compute_bias(length, length, device)
    return bias.to(torch.bfloat16 if bf16 else torch.float32).contiguous()


def _block(block: Any, h: Tensor, bias: Tensor) -> Tensor:
    attention, feed_forward = block.layer
    return feed_forward(attention(h, position_bias=bias)[0])


def encode_in_two_passes(pretrained: Pretrained, batch: Batch, is_dropped: Tensor) -> Tensor:
    """One pass over the whole row, and one over the source alone.

    Each takes a plain padding mask, which every model understands and adds its own rules to, such as causality.
    """
    device, others = pretrained.model.device, batch.is_valid & ~batch.is_source
    x = torch.zeros(*batch.tokens.shape, pretrained.width, device=device)
    if others.any():
        x = _encode(pretrained, batch.tokens, batch.is_valid & ~is_dropped, is_dropped)
    is_given = batch.is_source & ~is_dropped
    if len(rows := rows_where(is_given.any(1))):
        end = int(rows_where(is_given.any(0))[-1]) + 1
        is_source, on_device = is_given[rows, :end], to_device(rows, device)
        alone = _encode(pretrained, batch.tokens[rows, :end], is_source, ~is_source)
        x[on_device, :end] = torch.where(to_device(is_source, device)[..., None], alone, x[on_device, :end])
    return x


def _encode(pretrained: Pretrained, tokens: Tensor, is_seen: Tensor, is_secret: Tensor) -> Tensor:
    """The row follows a start token, as in the model's own training: attention parks on the first position."""
    model, tokenizer, known = pretrained.model, pretrained.tokenizer, pretrained.positions
    if known is not None:
        require(tokens.shape[1] <= len(known), f"The encoder '{pretrained.name}' takes at most {len(known)} positions.")
    start = tokenizer.special.eos if tokenizer.start_id is None else tokenizer.start_id
    # Secret tokens are erased as well as masked, since a convolution or a recurrence knows no mask.
    tokens = F.pad(tokens.masked_fill(is_secret, tokenizer.special.pad), (1, 0), value=start)
    inputs = {"attention_mask": F.pad(is_seen, (1, 0), value=True).long()}
    if known is not None and tokens.shape[1] > len(known):  # the start took a position, so the last two share one
        inputs["position_ids"] = torch.tensor([*known, known[-1]]).expand_as(tokens).contiguous()
    inputs = {name: to_device(value, model.device) for name, value in inputs.items()}
    embedded = model.get_input_embeddings()(to_device(tokens, model.device))
    return model(inputs_embeds=embedded, **inputs).last_hidden_state[:, 1:].float()
