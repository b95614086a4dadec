"""Generative perplexity and entropy under a causal language model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from elf_lightning.evaluation.metrics.scores import FEATURE_TOKENS, GPT2_LARGE, TextScore, entropy, nfc
from elf_lightning.layers.linear import use_fast_products
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.hub import load_from_hub

_MOST_TOKENS = 1024


class _Row(NamedTuple):
    """`tokens[first:]` are scored, `text` holds the text's own tokens, and the features are taken at `tokens[last]`."""

    tokens: list[int]
    first: int
    last: int
    text: list[int]


class Judge:
    """Scores each text on its own: no BOS, the judge's EOS appended, cut to 1,024 tokens."""

    def __init__(self, name: str = GPT2_LARGE) -> None:
        try:
            self.model, self.tokenizer = load_from_hub(_load, name)
        except Exception as error:  # the hub client, transformers and safetensors share no narrower type
            raise ElfError(f"Cannot load the judge '{name}': {first_line(error)}") from error
        self.limit = min(_MOST_TOKENS, getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS))
        use_fast_products(self.model)

    def score(self, texts: Sequence[str], device: torch.device | str = "cpu") -> list[TextScore | None]:
        """None for an empty text. The model is on the device only while it works."""
        rows, count = {}, len(texts)
        for i, text in enumerate(texts):
            if text.strip():
                tokens = self._encode(text)[: self.limit]
                # The features are those of the text without its outer spaces. Mostly the same pass gives them.
                bare = self._encode(text.strip())[: min(self.limit, FEATURE_TOKENS)]
                last = min(len(bare), len(tokens)) - 1
                rows[i] = _Row([*tokens, self.tokenizer.eos_token_id][: self.limit], 1, last, tokens)
                if tokens[: len(bare)] != bare:
                    rows[count + i] = _Row(bare, 1, len(bare) - 1, bare)
        scores = self._score(rows, 2 * count, torch.device(device))
        return [
            score._replace(features=stripped.features) if score and stripped else score
            for score, stripped in zip(scores[:count], scores[count:], strict=True)
        ]

    def score_continuations(
        self, prompts: Sequence[str], continuations: Sequence[str], device: torch.device | str = "cpu"
    ) -> list[TextScore | None]:
        """Each continuation after its prompt. `prompt + continuation` is the whole text, spaces included.

        Only the continuation's tokens count, up to half of the judge's length, and they are the same after any prompt.
        A prompt that does not fit loses its beginning.
        """
        rows = {}
        for i, (prompt, continuation) in enumerate(zip(prompts, continuations, strict=True)):
            if continuation.strip():
                # To the judge, a space belongs to the word after it.
                scored = self._encode(" " * prompt.endswith(" ") + continuation)[: self.limit // 2]
                before = self._encode(prompt.removesuffix(" "))[len(scored) - self.limit :]
                before = before or [self.tokenizer.eos_token_id]
                rows[i] = _Row(before + scored, len(before), len(before + scored) - 1, scored)
        return self._score(rows, len(prompts), torch.device(device))

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(nfc(text), add_special_tokens=False, split_special_tokens=True, verbose=False)

    @torch.no_grad()
    def _score(self, rows: dict[int, _Row], count: int, device: torch.device) -> list[TextScore | None]:
        scores: list[TextScore | None] = [None] * count
        # Asking the model for its hidden states would keep those of every layer.
        hidden: list[torch.Tensor] = []
        hook = self.model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
        with hook, working_on(self.model, device):
            for batch in by_length({i: row.tokens for i, row in rows.items()}, device):
                # The padding is on the right, where a causal model cannot see it.
                tokens = pad_sequence([torch.tensor(rows[i].tokens) for i in batch], batch_first=True).to(device)
                logits = self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
                for i, ids, row_logits, states in zip(batch, tokens, logits, hidden.pop(), strict=True):
                    first, end, text = rows[i].first, len(rows[i].tokens), rows[i].text
                    nll = F.cross_entropy(row_logits[first - 1 : end - 1], ids[first:end], reduction="sum")
                    features = states[rows[i].last].cpu().numpy().copy()
                    scores[i] = TextScore(nll.item(), end - first, entropy(text), features)
        return scores


def _load(name: str, local_files_only: bool) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    options = {"local_files_only": local_files_only, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(name, **options)
    require(not config.is_encoder_decoder, "it is an encoder-decoder, and no causal language model.")
    model, report = AutoModelForCausalLM.from_pretrained(
        name, config=config, dtype=torch.float32, output_loading_info=True, **options
    )
    require(_is_causal(model.eval()), "it sees the tokens that it predicts, so it is no causal language model.")
    require(not report["missing_keys"], f"it lacks weights, such as {sorted(report['missing_keys'])[:1]}.")
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # With its files missing, AutoTokenizer makes up a vocabulary of special tokens instead of failing.
    require(2 * len(tokenizer) > model.config.vocab_size, "it has no whole tokenizer.")
    require(tokenizer.eos_token_id is not None, "it has no EOS token.")
    return model, tokenizer


@torch.no_grad()
def _is_causal(model: Any) -> bool:
    """Tried, since transformers loads a masked model such as RoBERTa as a causal one, and only warns."""
    tokens = torch.tensor([[10, 11, 12, 13], [10, 11, 14, 15]])
    first, second = model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
    return bool((first - second)[:2].norm() <= 1e-4 * (first - second)[2:].norm())


@contextmanager
def working_on(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """A judge is on the device only while it works: in TF32 on a GPU, and in fp32 elsewhere."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    precision = backend.matmul.fp32_precision
    try:
        backend.matmul.fp32_precision = "tf32" if device.type == "cuda" else "ieee"
        model.to(device)
        yield
    finally:
        backend.matmul.fp32_precision = precision
        model.to("cpu")


def by_length(rows: dict[int, list[int]], device: torch.device) -> Iterator[list[int]]:
    """Batches of rows of like length, so that little of the work is padding. The order of the texts changes none."""
    order = sorted(rows, key=lambda i: (-len(rows[i]), rows[i]))
    start, positions = 0, 1024 if device.type == "cpu" else 8192
    while start < len(order):
        size = max(1, positions // len(rows[order[start]]))
        yield order[start : start + size]
        start += size
