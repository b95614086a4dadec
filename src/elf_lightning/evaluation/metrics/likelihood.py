"""The perplexity of rows under a model's own likelihood, or its bound."""

import hashlib
import math
from statistics import fmean, stdev

import torch
from tqdm import tqdm

from elf_lightning.core.family import Family
from elf_lightning.core.network import TokenNetwork
from elf_lightning.data.rows import Rows
from elf_lightning.evaluation.metrics.scores import Figures
from elf_lightning.tokenizer import Tokenizer


@torch.no_grad()
def perplexity(family: Family, network: TokenNetwork, rows: Rows, seeds: range, batch_size: int) -> Figures:
    """A bound is random, so it is averaged over `seeds`, which also gives its standard error."""
    is_bound, known = family.likelihood == "bound", network.token_ids.cpu()
    seeds = seeds if is_bound else seeds[:1]
    nats, tokens, unknown = dict.fromkeys(seeds, 0.0), 0, 0
    for start in tqdm(range(0, len(rows), batch_size), "Scoring", leave=False, disable=None, delay=1):
        batch = rows.batch(range(start, min(start + batch_size, len(rows))))
        scored = batch.tokens[batch.is_valid & ~batch.is_source]
        tokens += len(scored)
        unknown += int((~torch.isin(scored, known) | (scored == rows.special.unk)).sum())
        for seed in seeds:
            nats[seed] += family.negative_log_likelihood(network, batch, seed)[0].item()
    each = [total / tokens for total in nats.values()]
    value = torch.tensor(fmean(each), dtype=torch.float64).exp().item()
    error = {"standard_error": value * stdev(each) / math.sqrt(len(each))} if len(each) > 1 else {}
    return {"perplexity": value, "is_bound": is_bound, **error, "tokens": tokens, "unknown_tokens": unknown}


def vocabulary_digest(network: TokenNetwork, tokenizer: Tokenizer) -> str:
    """Two perplexities compare only if they have this in common."""
    return hashlib.sha256(f"{tokenizer.fingerprint} {network.token_ids.tolist()}".encode()).hexdigest()[:12]
