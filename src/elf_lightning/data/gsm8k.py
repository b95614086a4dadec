"""GSM8K as ELF-REG (arXiv:2609.29102) sets it: worked solutions from two sets to train on, and its test problems."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from elf_lightning.data.formats import Format
from elf_lightning.data.instructions import InstructionDataModule, InstructionFormat
from elf_lightning.data.modules import Data, open_data
from elf_lightning.data.paper import named_arguments
from elf_lightning.data.reading.columns import pick
from elf_lightning.data.reading.sources import Example, Source

_OPEN_MATH = "nvidia/OpenMathInstruct-2@469216e3f46f4dacf476b382e192485ea51a143e"
_META_MATH = "meta-math/MetaMathQA@aa4f34d3d2d3231299b5b03d9b3e5a20da45aa18"
_GSM8K = "openai/gsm8k:main@740312add88f781978c0658806c59bc2815b9866"
_NUMBER = re.compile(r"[+-]?\d*\.?\d+(/\d+)?")


class WorkedSolutions(InstructionFormat):
    """A row of either training set becomes one like GSM8K's own, or a blank one if it is of no use."""

    def example(self, record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
        if "generated_solution" in record:
            names = ["problem_source", "problem", "generated_solution", "expected_answer"]
            origin, question, solution, answer = pick(record, names, place)
        elif "query" in record:
            origin, question, response = pick(record, ["type", "query", "response"], place)
            solution, _, answer = response.rpartition("The answer is:")
        else:
            return super().example(record, columns, place)
        steps, _, last_line = solution.strip().partition("####")
        answer = answer.strip().replace(",", "")
        if "gsm" not in origin.lower() or not _NUMBER.fullmatch(answer) or "\n" in last_line or not question:
            return Example("", "")
        return Example(self.template.question(question.strip()), f"{steps.rstrip()}\n#### {answer}".lstrip())


class Joined(Source):
    """One source after another, without their blank rows."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts, self.name = parts, " and ".join(part.name for part in parts)
        self.notes = [note for part in parts for note in part.notes]

    @property
    def downloads(self) -> list[str]:
        return [name for part in self.parts for name in part.downloads]

    def fingerprint(self) -> Any:
        return ["joined", *(part.fingerprint() for part in self.parts)]

    def shards(self, first: int) -> Iterator[Iterator[Example]]:
        shards = islice(chain.from_iterable(part.shards(0) for part in self.parts), first, None)
        return ((example for example in shard if example.target or example.flaw) for shard in shards)


class GSM8K(InstructionDataModule):
    """The GSM rows of OpenMathInstruct-2 and MetaMathQA for training, and GSM8K's 1,319 problems for the test.

    Args:
        more_train: Training data that follows `train`. Unset, it is MetaMathQA if `train` is the hub's set.
    """

    def __init__(
        self,
        *,
        train: Data = _OPEN_MATH,
        more_train: str | None = None,
        test: Data = _GSM8K,
        template: str | None = r"Question: {question}\nAnswer:",
        target_column: str | int = "answer",
        length: int = 1024,
        source_length: int | None = 256,
        **kwargs: Any,
    ) -> None:
        arguments = named_arguments(locals())
        self.more_train = arguments.pop("more_train") or (_META_MATH if train == _OPEN_MATH else None)
        super().__init__(**arguments, **kwargs)

    def rules(self, split: str) -> Format:
        return WorkedSolutions(self.template)

    def open(self, split: str) -> Source | None:
        source = super().open(split)
        if source is None or split != "train":
            return source
        return Joined([source, *filter(None, [open_data(self, {split: self.more_train}, split, self.columns)])])
