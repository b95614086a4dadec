"""The `elf` command. It imports a subcommand only to run it, since `generate` and `score` need no Lightning."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from jsonargparse import ArgumentParser

from elf_lightning.runtime.errors import ElfError, require
from elf_lightning.runtime.threads import spin_briefly

# Name: its module in `commands`, and what it does.
COMMANDS = {
    "fit": ("fit", "Train a model, continue a stopped run, or fine-tune from --weights."),
    "validate": ("evaluate", "Score a model on the validation data, over its sweep of samplers."),
    "test": ("evaluate", "Score a model on the test data by the paper's protocol, and write metrics.json."),
    "distill": ("distill", "Distil a model to a few sampling steps, round by round."),
    "prepare": ("prepare", "Tokenise an experiment's data ahead of a job."),
    "generate": ("generate", "Write text with a trained model."),
    "demo": ("demo", "Try models in a browser, and watch their text form."),
    "score": ("score", "Score any system's outputs: Gen. PPL and entropy, or BLEU and ROUGE."),
    "perplexity": ("perplexity", "Score a file by a model's own likelihood, or by its bound."),
    "frontier": ("frontier", "Compare runs on one plot and in one table."),
    "compare": ("compare", "Train a set of experiments over seeds, and compare them."),
    "export": ("export", "Write a model as a folder that can be shared."),
}
_SHELLS = ("bash", "zsh", "tcsh")


def usage() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: elf COMMAND [options]\n\n"
        "Train, distil, evaluate and use ELF (Embedded Language Flows) text diffusion models.\n\n"
        f"commands:\n{commands}\n\n"
        "`elf COMMAND --help` explains every setting. To begin: elf fit --config quickstart\n"
        f"`elf --print_completion {'|'.join(_SHELLS)}` prints a script with which that shell completes the flags."
    )


def run(arguments: Sequence[str]) -> None:
    """Run a command line in this process. Bad input raises `ElfError`."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage())
        return
    command, *options = arguments
    if command.startswith("--print_completion"):
        print(_completion("".join([command.partition("=")[2], *options])))
        return
    require(command in COMMANDS, f"There is no command '{command}'. The commands are: {', '.join(COMMANDS)}.")
    try:
        _module(command).main(command, options)
    except RuntimeError as error:  # `Path.expanduser` has no error of its own
        require("determine home directory" not in str(error), "A path's ~ names no home folder. Did you mean ~/?")
        raise


def _module(command: str) -> Any:
    return import_module(f"elf_lightning.commands.{COMMANDS[command][0]}")


def _completion(shell: str) -> str:
    require(shell in _SHELLS, f"--print_completion takes one of: {', '.join(_SHELLS)}.")
    root = ArgumentParser(prog="elf")
    subcommands = root.add_subcommands()
    for command, (_, summary) in COMMANDS.items():
        module = _module(command)
        parser = (module if hasattr(module, "parser") else module.arguments).parser(command)
        for flag in parser.setting_flags():
            parser.add_argument(flag, dest=flag[2:].replace(".", "_"))
        subcommands.add_subcommand(command, parser, help=summary)
    return root.get_completion_script(f"shtab-{shell}")


def _quiet_libraries() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for advice in "treespec, LeafSpec", "module.s. in eval mode", "smaller than the logging interval", "`srun` command":
        warnings.filterwarnings("ignore", f".*{advice}")

    def one_line(message: Any, *_: Any, **__: Any) -> None:
        print(f"\nwarning: {message}", file=sys.stderr)

    warnings.showwarning = one_line
    # Lightning announces devices that are absent and services that are for sale.
    noise = (
        "GPU available",
        "TPU available",
        "💡",
        "`Trainer.fit` stopped",
        "Restoring states",
        "Restored all",
        "`weights_only`",
    )
    for name in "lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.rank_zero":
        logging.getLogger(name).addFilter(lambda record: not str(record.msg).startswith(noise))


def _import_for_good(command: str) -> None:
    """Imports make very many lasting objects. Searching them for garbage would take a quarter of a short command."""
    gc.disable()
    _module(command)
    gc.freeze()
    gc.enable()


def main() -> None:
    spin_briefly()
    _quiet_libraries()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.path.append("")  # so that a class_path finds the user's own module in the current folder
    try:
        if sys.argv[1:] and sys.argv[1] in COMMANDS:
            _import_for_good(sys.argv[1])
        run(sys.argv[1:])
    except ElfError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # `elf generate | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
    except KeyboardInterrupt:
        sys.exit(130)
