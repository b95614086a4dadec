"""The paper's results, offered only to an evaluation that follows the paper's protocol."""

import csv
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from elf_lightning.evaluation.judge import GPT2_LARGE
from elf_lightning.evaluation.report import Protocol
from elf_lightning.evaluation.scores import LABELS, Figures
from elf_lightning.flow import Sampler

#: The paper's entropy of real OpenWebText, for when that text is not at hand.
OWT_ENTROPY = 5.43
# For each task: the split that is scored, the row and source lengths, and the number of samples.
_PROTOCOLS = {
    "owt": (("Skylion007/openwebtext#train text", "embedded-language-flows/openwebtext-t5#train text"), 1024, 0, 1000),
    "wmt14": (("wmt/wmt14:de-en#test translation.de>translation.en",), 128, 64, 3003),
    "xsum": (("EdinburghNLP/xsum#test document>summary",), 1088, 1024, 11334),
}


@dataclass(frozen=True)
class Published:
    """`sampler` is None for the baselines, which are not ELF models."""

    system: str
    steps: int | None
    sampler: Sampler | None
    figures: Figures


def paper_task(protocol: Protocol) -> str | None:
    """The paper's task that this protocol is, if any."""
    data = (protocol.data or "").replace(":plain_text", "").replace(":default", "")
    for task, (names, *shape) in _PROTOCOLS.items():
        same_judge = task != "owt" or protocol.judge in (GPT2_LARGE, "gpt2-large")
        if data in names and shape == [protocol.length, protocol.source_length, protocol.samples] and same_judge:
            return task
    return None


@cache
def _results(task: str) -> list[Published]:
    results = []
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["task"] != task:
                continue
            steps, sampler = int(row["steps"]) if row["steps"] else None, None
            if steps and row["gamma"]:
                sampler = Sampler(steps, float(row["gamma"]), float(row["guidance"]), 1.0 if task == "owt" else 2.0)
            figures = {name: float(row[name]) for name in LABELS if row.get(name)}
            results.append(Published(row["system"], steps, sampler, figures))
    return results


def published(protocol: Protocol) -> list[Published]:
    task = paper_task(protocol)
    return _results(task) if task else []


def paper_figures(protocol: Protocol, system: str | None, sampler: Sampler) -> Figures:
    """The paper's figures for this very system and sampler, if it has any."""
    if sampler.gamma == 0:  # the two rules are the same ODE
        sampler = replace(sampler, rule="released")
    return next((p.figures for p in published(protocol) if p.system == system and p.sampler == sampler), {})
