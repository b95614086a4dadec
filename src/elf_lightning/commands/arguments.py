"""The options of the commands that take an experiment."""

from collections.abc import Sequence
from typing import Any

from elf_lightning.commands import WEIGHTS_HELP, Parser
from elf_lightning.commands.help import experiment_help
from elf_lightning.settings.files import known_experiments
from elf_lightning.settings.flags import Flag, read_flags


def parser(command: str) -> Parser:
    own = Parser(command, "Settings come from the experiments, then from flags.", more_help=experiment_help)
    own.usage = "%(prog)s --config NAME [--config OVERLAY ...] [--SETTING VALUE ...]"
    known = ", ".join(known_experiments())
    own.add_argument(
        "-c", "--config", action="append", default=[], help=f"A YAML file or an experiment. May repeat. {known}."
    )
    own.add_argument("--weights", help=f"{WEIGHTS_HELP} `elf fit` starts a new run from them.")
    own.add_argument("--ckpt_path", help="A checkpoint of ours. `elf fit` continues its run.")
    own.add_argument("--raw_weights", action="store_true", help="Take the raw weights instead of the EMA.")
    return own


def read(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The arguments of a `Job`."""
    options, rest = parser(command).parse_known_args(arguments)
    given = vars(options)
    return {"configs": given.pop("config"), "flags": read_flags(rest), **given}


def renamed(flags: Sequence[Flag], meanings: dict[str, str]) -> list[Flag]:
    """`meanings` maps a general setting to the one that it means in this command."""

    def own(key: str) -> str:
        general = next((name for name in meanings if key == name or key.startswith(f"{name}.")), None)
        return meanings[general] + key.removeprefix(general) if general else key

    return [(own(key), value) for key, value in flags]
