"""The parser of one command: its own options by jsonargparse, and any number of settings beside them."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace

from elf_lightning.runtime.errors import ElfError

WEIGHTS_HELP = "A checkpoint, a run's folder, RUN:best, an exported folder, a hub name, or an authors' checkpoint."
_WRONG_TYPE = r"--\1 must be of the type \2, not"


class CommandParser(ArgumentParser):
    """Takes no abbreviations, and reports bad input like every other error.

    Args:
        settings: Gives the `help.Section`s of the settings that the command takes. They are not added as options,
            since which exist follows from the classes that the files and flags name.
    """

    def __init__(
        self, command: str, description: str | None = None, settings: Callable[[], Iterable[Any]] = tuple
    ) -> None:
        super().__init__(prog=f"elf {command}", description=description, allow_abbrev=False, print_config=None)
        self.settings = settings

    def add_weights(self, action: str = "store") -> None:
        self.add_argument("--weights", action=action, required=True, help=WEIGHTS_HELP)
        self.add_argument(
            "--config",
            action="append",
            default=[],
            metavar="NAME",
            help="The experiment that describes one of the authors' checkpoints, or names your own classes.",
        )

    def format_help(self, *formatter: Any, **options: Any) -> str:
        usage = re.sub(r"\s+\(default:\s+(null|False|\[\])\)", "", super().format_help(*formatter, **options))
        return usage + "".join(dict.fromkeys(section.help() for section in self.settings()))

    def setting_flags(self) -> list[str]:
        return list(dict.fromkeys(flag for section in self.settings() for flag in section.flags()))

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        message = re.sub(r"""Parser key "(\w+)":\s+Expected a <class '(\w+)'>. Got value:""", _WRONG_TYPE, message)
        raise ElfError(f"{' '.join(message.split()).rstrip('.')}. See `{self.prog} --help`.")

    def read(self, arguments: Sequence[str], sections: Sequence[str] = ()) -> tuple[Namespace, list[tuple[str, str]]]:
        """The options, and the key and text of each flag that lies in one of these sections of the settings."""
        options, flags, words = [], [], iter(arguments)
        for word in words:
            flag, equals, text = word.partition("=")
            if not word.startswith("--") or " " in flag or word == "--" or flag in self._option_string_actions:
                options.append(word)
                continue
            if flag[2:].partition(".")[0].rstrip("+") not in sections:
                self._refuse(flag)
            if not equals and (text := next(words, "--")).startswith("--"):
                self._refuse(flag)
            flags.append((flag[2:], text))
        return self.parse_args(options), flags

    def read_known(self, arguments: Sequence[str]) -> tuple[Namespace, list[str]]:
        """The options, and every other flag with the words that follow it."""
        options: list[str] = []
        others: list[str] = []
        words = options
        for word in arguments:
            if word.startswith("-"):
                words = options if word.partition("=")[0] in self._option_string_actions else others
            words.append(word)
        return self.parse_args(options), others

    def _refuse(self, flag: str) -> NoReturn:
        known = [*self._option_string_actions, *self.setting_flags()]
        if flag in known:
            raise ElfError(f"{flag} needs a value.")
        nearest = [other for other in known if other.endswith(f".{flag[2:]}")] or get_close_matches(flag, known, 1, 0)
        raise ElfError(f"Unknown flag {flag}. The nearest is {nearest[0]}. See `{self.prog} --help`.")
