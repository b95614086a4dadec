"""Generative perplexity and entropy under a causal language model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric

from elf_lightning.errors import ElfError, first_line, require
from elf_lightning.layers.linear import use_fast_products

GPT2_LARGE = "openai-community/gpt2-large"
_MOST_TOKENS = 1024


class TextScore(NamedTuple):
    """A text's summed negative log-likelihood over `targets` tokens, and the entropy of its token counts."""

    nll: float
    targets: int
    entropy: float


def entropy(items: Iterable[Any]) -> float:
    """Of the counts of the items, in nats."""
    counts = Counter(items)
    total = counts.total()
    return sum(count / total * math.log(total / count) for count in counts.values())


class Judge:
    """Scores each text on its own: no BOS, the judge's EOS appended, cut to 1,024 tokens, in fp32."""

    def __init__(self, name: str = GPT2_LARGE) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        try:
            self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # the hub client, transformers and safetensors share no narrower type
            raise ElfError(f"Cannot load the judge '{name}': {first_line(error)}") from error
        # With its files missing, AutoTokenizer makes up a vocabulary of special tokens instead of failing.
        require(2 * len(self.tokenizer) > self.model.config.vocab_size, f"The judge '{name}' has no whole tokenizer.")
        require(self.tokenizer.eos_token_id is not None, f"The judge '{name}' has no EOS token.")
        self.limit = min(_MOST_TOKENS, getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS))
        use_fast_products(self.model.eval())

    @torch.no_grad()
    def score(self, texts: Sequence[str], device: torch.device | str = "cpu") -> list[TextScore | None]:
        """None for an empty text. The model is on the device only while it works."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "truncation": True}
        ids = {i: self.tokenizer.encode(t, max_length=self.limit, **options) for i, t in enumerate(texts) if t.strip()}
        rows = {i: torch.tensor([*own, self.tokenizer.eos_token_id][: self.limit]) for i, own in ids.items()}
        scores: list[TextScore | None] = [None] * len(texts)
        precision = torch.get_float32_matmul_precision()
        try:
            torch.set_float32_matmul_precision("highest")  # training on a GPU allows TF32
            self.model.to(device)
            for batch in _by_length(rows, 1024 if self.model.device.type == "cpu" else 8192):
                # The padding is on the right, where a causal model cannot see it.
                tokens = pad_sequence([rows[i] for i in batch], batch_first=True).to(device)
                logits = self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
                for i, row, row_logits in zip(batch, tokens, logits, strict=True):
                    targets = len(rows[i]) - 1
                    nll = F.cross_entropy(row_logits[:targets], row[1 : targets + 1], reduction="sum")
                    scores[i] = TextScore(nll.item(), targets, entropy(ids[i]))
        finally:
            torch.set_float32_matmul_precision(precision)
            self.model.to("cpu")
        return scores


def _by_length(rows: dict[int, Tensor], positions: int) -> Iterator[list[int]]:
    """Batches of rows of like length, so that little of the work is padding."""
    order = sorted(rows, key=lambda i: -len(rows[i]))
    start = 0
    while start < len(order):
        size = max(1, positions // len(rows[order[start]]))
        yield order[start : start + size]
        start += size


class GenPerplexityAndEntropy(Metric):
    """One metric for both, because Gen. PPL alone rewards a collapsed model. Update it with `Judge.score`'s result."""

    full_state_update = False
    totals: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("totals", torch.zeros(4, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, scores: Iterable[TextScore | None]) -> None:
        rows = [[*score, 1] for score in scores if score is not None]
        self.totals += self.totals.new_tensor(rows).reshape(-1, 4).sum(0)

    def compute(self) -> dict[str, Tensor]:
        nll, targets, entropies, texts = self.totals
        return {"gen_ppl": (nll / targets).exp(), "entropy": entropies / texts}
