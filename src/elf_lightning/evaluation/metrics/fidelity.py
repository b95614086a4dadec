"""Whether outputs follow from their references or sources, in the judgement of an entailment model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tqdm import tqdm

from elf_lightning.core.ranks import rank_and_count
from elf_lightning.evaluation.metrics.judge import by_length, working_on
from elf_lightning.evaluation.metrics.scores import FIDELITY_JUDGE, Figures, Premise, Verdict, nfc, verdict_shares
from elf_lightning.layers.linear import use_fast_products
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.hub import load_from_hub
from elf_lightning.runtime.limits import FIDELITY_WINDOWS

#: The judge's tokens for one part of a premise with one part of an output.
_Window = dict[str, list[int]]
_Pair = tuple[str, str]
_NO_VERDICT = Verdict("neutral", 0.0, 0.0)
_PAIRS_AT_A_TIME = 1024


class FidelityJudge:
    """Reads a premise and an output together. What does not fit its window is read in parts, and nothing is cut."""

    def __init__(self, name: str = FIDELITY_JUDGE) -> None:
        try:
            self.model, self.tokenizer, self.labels = load_from_hub(_load, name)
        except Exception as error:  # the hub client, transformers and safetensors share no narrower type
            raise ElfError(f"Cannot load the fidelity judge '{name}': {first_line(error)}") from error
        positions, stated = getattr(self.model.config, "max_position_embeddings", 0), self.tokenizer.model_max_length
        positions = positions if positions > 0 else 512
        self.name, self.window = name, stated if stated <= positions else positions - 2  # RoBERTa's kind reserves two
        self.overlap = self.window // 4
        self._verdicts: dict[_Pair, Verdict] = {}
        use_fast_products(self.model)

    def figures(self, verdicts: Sequence[Verdict], premise: Premise) -> Figures:
        signature = f"judge:{self.name}|premise:{premise}|window:{self.window}|overlap:{self.overlap}"
        return verdict_shares(verdicts) | {"fidelity_signature": signature}

    def forget(self) -> None:
        """Until this is called, each distinct pair of a premise and an output is judged only once."""
        self._verdicts.clear()

    def score(
        self, premises: Sequence[Sequence[str]], texts: Sequence[str], device: torch.device | str = "cpu"
    ) -> list[Verdict]:
        """Each text has one or more premises, and any of them may entail it. An empty text says nothing."""
        rows = [
            [(_plain(premise), _plain(text)) for premise in row if premise.strip() and text.strip()]
            for row, text in zip(premises, texts, strict=True)
        ]
        new, rank = sorted({pair for row in rows for pair in row} - self._verdicts.keys()), rank_and_count()[0]
        bar = tqdm(None, "Judging", len(new), leave=False, unit=" texts", delay=2, disable=bool(rank) or None)
        with bar, working_on(self.model, torch.device(device)):
            for start in range(0, len(new), _PAIRS_AT_A_TIME):
                self._judge(new[start : start + _PAIRS_AT_A_TIME], bar)
        return [max((self._verdicts[pair] for pair in row), key=_support, default=_NO_VERDICT) for row in rows]

    def _judge(self, pairs: list[_Pair], bar: tqdm) -> None:
        """Each part of an output needs one part of the premise that entails it."""
        parts = [self._windows(*pair) for pair in pairs]
        windows = [window for of_pair in parts for of_part in of_pair for window in of_part]
        verdicts: dict[int, Verdict] = {}
        for batch in by_length({i: window["input_ids"] for i, window in enumerate(windows)}, self.model.device):
            shown = len(verdicts) * len(pairs) // len(windows)
            verdicts |= dict(zip(batch, self._classify([windows[i] for i in batch]), strict=True))
            bar.update(len(verdicts) * len(pairs) // len(windows) - shown)
        in_order = (verdicts[i] for i in range(len(windows)))
        for pair, of_pair in zip(pairs, parts, strict=True):
            of_parts = [max((next(in_order) for _ in of_part), key=_support) for of_part in of_pair]
            self._verdicts[pair] = max(of_parts, key=_doubt)

    def _windows(self, premise: str, text: str) -> list[list[_Window]]:
        """For each part of the output, the overlapping parts of the premise beside it."""
        options = {"truncation": "only_first", "max_length": self.window, "stride": self.overlap}
        parts, windows = list(self._parts(text)), []
        for part in parts:
            encoded = self.tokenizer(premise, part, return_overflowing_tokens=True, **options)
            count, names = len(encoded["input_ids"]), self.tokenizer.model_input_names
            require(
                count * len(parts) <= FIDELITY_WINDOWS,
                f"The output {text[:40]!r} and its premise fill more than {FIDELITY_WINDOWS:,} of the judge's windows.",
            )
            windows.append([{name: encoded[name][i] for name in names} for i in range(count)])
        return windows

    def _parts(self, text: str) -> Iterator[str]:
        """An output takes at most half of a window. A longer one is divided evenly."""
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in spans["offset_mapping"]]
        count = -(-len(starts) // (self.window // 2))
        cuts = [starts[i * len(starts) // count] for i in range(1, count)]
        return (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))

    @torch.no_grad()
    def _classify(self, windows: list[_Window]) -> list[Verdict]:
        inputs = self.tokenizer.pad(windows, return_tensors="pt", verbose=False).to(self.model.device)
        entailment, contradiction = self.labels
        names = {entailment: "entailed", contradiction: "contradicted"}
        return [
            Verdict(names.get(row.index(max(row)), "neutral"), row[entailment], row[contradiction])
            for row in self.model(**inputs).logits.softmax(-1).tolist()
        ]


def _plain(text: str) -> str:
    """Line breaks and kinds of space say nothing, and the judges have hardly seen them."""
    return " ".join(nfc(text).split())


def _support(verdict: Verdict) -> tuple[int, float]:
    """Among premises or their parts, one that entails decides. Failing that, one that contradicts does."""
    if verdict.label == "contradicted":
        return 1, verdict.contradiction
    return 2 * (verdict.label == "entailed"), verdict.entailment


def _doubt(verdict: Verdict) -> tuple[int, float]:
    """Among an output's parts, the worst decides."""
    if verdict.label == "contradicted":
        return 2, verdict.contradiction
    return int(verdict.label == "neutral"), -verdict.entailment


def _load(name: str, local_files_only: bool) -> tuple[Any, Any, list[int]]:
    from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

    options = {"local_files_only": local_files_only, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(name, **options)
    names = {str(label).casefold(): int(index) for index, label in (config.id2label or {}).items()}
    labels = [index for stem in ("entail", "contradict") for label, index in names.items() if label.startswith(stem)]
    require(len(labels) == 2, f"its config must name entailment and contradiction, and has {', '.join(names)[:80]}.")
    model, report = AutoModelForSequenceClassification.from_pretrained(
        name, config=config, dtype=torch.float32, output_loading_info=True, **options
    )
    require(not report["missing_keys"], f"it lacks weights, such as {sorted(report['missing_keys'])[:1]}.")
    # A text that spells a special token, such as </s>, must not end the premise.
    tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True, truncation_side="right", **options)
    require(2 * len(tokenizer) > config.vocab_size, "it has no whole tokenizer.")
    return model.eval(), tokenizer, labels
