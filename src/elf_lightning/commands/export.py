"""`elf export`: a model as a folder that can be shared."""

from collections.abc import Sequence
from pathlib import Path

from elf_lightning.commands.best import with_best_sampler
from elf_lightning.commands.help import sections
from elf_lightning.commands.parser import CommandParser
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.settings.flags import read_flag
from elf_lightning.weights.export import export
from elf_lightning.weights.loader import load_weights


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command,
        "Write the EMA, its config, the tokenizer and a model card to a new folder. A sampler's settings become the "
        "model's default, and --sampler best takes those of the best point of its latest sweep.",
        lambda: sections("sampler", BaseSampler),
    )
    parser.add_weights()
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="A new or empty folder.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, words = parser(command).read(arguments, ["sampler"])
    weights = load_weights(options.weights, options.config)
    flags = with_best_sampler([read_flag(key, text) for key, text in words], weights, options.config)
    pipeline = Pipeline.from_weights(weights, options.config, flags)
    pipeline.sampler.check(has_source=True)
    export(weights, pipeline.family, pipeline.network, pipeline.sampler, pipeline.layout, options.output.resolve())
    print(f"Exported to {options.output}")
