"""The DataModule of instructions and conversations: pairs whose sources a template writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elf_lightning.data.formats import Format
from elf_lightning.data.modules import PairDataModule
from elf_lightning.data.reading.columns import fold, pick
from elf_lightning.data.reading.conversations import BadConversation
from elf_lightning.data.reading.sources import Example, pair
from elf_lightning.data.reading.tables import Records, read_table
from elf_lightning.data.template import INSTRUCTION, OPTIONAL_COLUMNS, SYSTEM, SourceTemplate
from elf_lightning.runtime.errors import ElfError, require


@dataclass
class InstructionFormat(Format):
    """Its `columns` are the template's, and last the answer's."""

    template: SourceTemplate

    def records(self, path: Path, columns: Sequence[str]) -> Records:
        return read_table(path, columns, optional=OPTIONAL_COLUMNS)

    def pair(self, source: str, target: str, source_place: str, target_place: str) -> Example:
        return pair(self.template.question(source), target, source_place, target_place)

    def example(self, record: Mapping[str, Any], columns: Sequence[str], place: str) -> Example:
        try:
            if conversation := self.template.of_messages(record, columns, place):
                if not conversation.answered:
                    raise BadConversation(f"{place}: this conversation has no answer to a user's message.")
                return Example("", conversation.answers[-1], conversation=conversation)
            conversation, (answer,) = self.template.of_cells(record, place), pick(record, columns[-1:], place)
        except BadConversation:
            raise
        except ElfError as error:
            advice = " Name others with --data.template and --data.target_column." * ("no column" in str(error))
            return Example("", "", flaw=f"{error}{advice}")
        if conversation.system and answer:
            return Example("", answer, conversation=conversation._replace(answers=[answer]))
        return pair(conversation.questions[0], answer, place, place)


class InstructionDataModule(PairDataModule):
    """Alpaca's columns, chat `messages`, ShareGPT's `conversations`, or any table through a template.

    Each answer is a row, and its source is what came before it.

    Args:
        template: How a source is written, with columns in braces. With one column, it also writes each message of the
            user. The model keeps it. Unset, it is "User: " and `source_column`, and on the next line "Assistant:".
        source_column: The column with the question, where there is no template.
        target_column: The column with the answer.
        length: Positions in a row, for source and answer together.
    """

    family_part = "instructions"

    def __init__(
        self,
        *,
        template: str | None = None,
        source_column: str | int = INSTRUCTION,
        target_column: str | int = "output",
        length: int = 512,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_column=source_column, target_column=target_column, length=length, **kwargs)
        self.template = SourceTemplate(f"User: {{{source_column}}}\nAssistant:" if template is None else template)
        require(
            fold(str(target_column)) not in [*map(fold, self.template.columns), SYSTEM],
            f"The source would hold the answer's column '{target_column}'. A template ends where the answer begins.",
        )
        self.layout = replace(self.layout, template=self.template.text)
        self.columns = [*self.template.columns, str(target_column)]

    def rules(self, split: str) -> Format:
        return InstructionFormat(self.template)
