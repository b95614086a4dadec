"""Published results, offered only to an evaluation that follows their protocol.

No evaluation here follows `owt-gpt2-uncut`, whose samples go on past an EOS, or `tinygsm-programs`, which runs them.
"""

import csv
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elf_lightning.evaluation.metrics.scores import GPT2_LARGE, LABELS, Figures
from elf_lightning.evaluation.reports.report import Protocol, Report, SamplerSettings

#: The paper's entropy of real OpenWebText, for when that text is not at hand.
OWT_ENTROPY = 5.43
_OWT = ("Skylion007/openwebtext#train text", "embedded-language-flows/openwebtext-t5#train text")
# For each protocol: the split that is scored, the row and source lengths, and the number of samples.
_PROTOCOLS = {
    "owt": (_OWT, 1024, 0, 1000),
    "owt-relf": (_OWT, 1024, 0, 1024),
    "wmt14": (("wmt/wmt14:de-en#test translation.de>translation.en",), 128, 64, 3003),
    "xsum": (("EdinburghNLP/xsum#test document>summary",), 1088, 1024, 11334),
}
# ReLF's rows are of GPT-2's tokens. ELF's paper sets models of any tokenizer side by side.
_TOKENIZERS = {"owt-relf": ("gpt2", "openai-community/gpt2", GPT2_LARGE)}
# What a result had, unless it states otherwise.
_PLAIN_FLOW = {"early_stop": 1, "time_shift": 1, "momentum": 0, "probe_guidance": 1, "repetition_guidance": 0}
_RULES_TO_STATE = ("renoise", "refine", "refine_fresh")


@dataclass(frozen=True)
class Published:
    """`sampler` holds the settings that the paper states for the result, which may be none."""

    system: str
    sampler: SamplerSettings
    figures: Figures


def tokenizer_of(report: Report) -> str | None:
    """The one that the experiment names."""
    return report.fingerprint.training.get("data.tokenizer")


def paper_task(protocol: Protocol, tokenizer: str | None = None) -> str | None:
    """The published protocol that this one is, if any."""
    if protocol.prompt_tokens:
        return None
    data = (protocol.data or "").replace(":plain_text", "").replace(":default", "")
    for task, (names, *shape) in _PROTOCOLS.items():
        same_judge = names != _OWT or protocol.judge in (GPT2_LARGE, "gpt2-large")
        same_rows = data in names and tokenizer in _TOKENIZERS.get(task, [tokenizer])
        if same_rows and shape == [protocol.length, protocol.source_length, protocol.samples] and same_judge:
            return task
    return None


@cache
def published(protocol: Protocol, tokenizer: str | None = None) -> list[Published]:
    task, results = paper_task(protocol, tokenizer), []
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["protocol"] != task:
                continue
            figures = {name: float(row[name]) for name in LABELS if row.get(name)}
            settings = (setting.split("=") for setting in row["sampler"].split())
            sampler = {name: json.loads(value) if value[0].isdigit() else value for name, value in settings}
            results.append(Published(row["system"], sampler, figures))
    return results


def paper_figures(
    protocol: Protocol, system: str | None, sampler: SamplerSettings, tokenizer: str | None = None
) -> Figures:
    """The paper's figures for this system, if the sampler has all the settings that the paper states for them."""
    unused = ("candidates", "noise_scale", "nucleus", *["temperature"] * (protocol.task == "text"))  # off at 1
    if any(sampler.get(name, 1) != 1 for name in unused):
        return {}
    changed = {
        name for name, value in sampler.items() if value != _PLAIN_FLOW.get(name, value) or value in _RULES_TO_STATE
    }
    stated = (p for p in published(protocol, tokenizer) if p.system == system and changed <= p.sampler.keys())
    matches = (p.figures for p in stated if p.sampler.items() <= sampler.items())
    return {name: value for name, value in next(matches, {}).items() if name != "passes"}
