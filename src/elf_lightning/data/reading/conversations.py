"""Chat messages as questions and answers, and as much of them as a source has room for."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from elf_lightning.data.reading.columns import checked, fold
from elf_lightning.runtime.errors import ElfError
from elf_lightning.tokenizer import Tokenizer

#: The keys of a message's role and of its text: the usual ones, and ShareGPT's.
_KEYS = (("role", "content"), ("from", "value"))
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
}


class BadConversation(ElfError):
    """It stops the job, and is not left out as a flawed row is."""


class Conversation(NamedTuple):
    """Its `questions` are as the template writes them. The first is empty where the assistant speaks first."""

    system: str
    questions: list[str]
    answers: list[str]

    @staticmethod
    def of(messages: Any, system: str, write_question: Callable[[str], str], place: str) -> "Conversation":
        """Empty messages are skipped, and those of one role in a row are joined."""
        if not isinstance(messages, list | tuple):
            raise BadConversation(f"{place}: a conversation is a list of messages, not {messages!r:.60}.")
        spoken = [(role, text) for role, text in (_message(m, place) for m in messages) if text.strip()]
        systems = dict.fromkeys([system, *(text for role, text in spoken if role == "system")])
        questions: list[str] = []
        answers: list[str] = []
        for role, turn in groupby((said for said in spoken if said[0] != "system"), lambda said: said[0]):
            text = "\n\n".join(text for _, text in turn)
            if role == "user":
                questions.append(write_question(text))
            else:
                questions = questions or [""]
                answers.append(text)
        return Conversation("\n\n".join(filter(None, systems)), questions, answers)

    @property
    def answered(self) -> list[int]:
        """The turns that have both a question and an answer."""
        return [turn for turn in range(len(self.answers)) if self.questions[turn]]

    def sources(self, turns: Iterable[int], tokenizer: Tokenizer, limit: int) -> Iterator[tuple[str, bool]]:
        """For each of these questions, a text that ends with it, and whether that lacks earlier turns.

        The oldest go first, and the system message last. `limit` counts tokens, with the EOS.
        """

        def size(text: str) -> int:
            return len(tokenizer.encode([text])[0])

        system = self.system and f"{self.system}\n"
        exchanges = [
            f"{question}{' ' * bool(question[-1:].strip())}{answer.rstrip()}\n"
            for question, answer in zip(self.questions, self.answers, strict=False)
        ]
        starts, system_size = [0, *accumulate(map(len, tokenizer.encode(exchanges)))], size(system)
        for turn in turns:
            room = limit - 1 - size(self.questions[turn])
            opening = system if system_size <= room else ""
            likely = bisect_left(starts, starts[turn] - room + (system_size if opening else 0), hi=turn)
            for first in range(likely, turn + 1):  # some tokenizers need more for a text than for its lines
                source = "".join([opening, *exchanges[first:turn], self.questions[turn]])
                if first == turn or size(source) < limit:
                    yield source, first > 0 or opening != system
                    break


def is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and any(role in item and text in item for role, text in _KEYS)


def _message(message: Any, place: str) -> tuple[str, str]:
    """Its role and its text, which may come as a list of parts."""
    if not is_message(message):
        raise BadConversation(f"{place}: a message needs 'role' and 'content', or 'from' and 'value': {message!r:.60}")
    role, content = next((message[role], message[text]) for role, text in _KEYS if role in message and text in message)
    if fold(str(role)) not in _ROLES:
        raise BadConversation(f"{place}: the role {role!r:.40} is unknown. The roles are: {', '.join(_ROLES)}.")
    parts = content if isinstance(content, list) else ["" if content is None else content]
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise BadConversation(f"{place}: a message holds something other than text: {content!r:.60}")
    return _ROLES[fold(str(role))], checked("\n".join(map(str, texts)), place)
