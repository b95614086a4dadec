"""`elf export`: a model as a folder that can be shared."""

from collections.abc import Sequence
from pathlib import Path

from elf_lightning.commands import Parser
from elf_lightning.experiments import compose
from elf_lightning.pipeline import Pipeline
from elf_lightning.weights.export import export
from elf_lightning.weights.loader import load_weights


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, "Write the EMA, its config, the tokenizer and a model card to a new folder.")
    parser.add_weights()
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="A new or empty folder.")
    options = parser.parse_args(arguments)
    weights = load_weights(options.weights, options.config)
    settings = compose(options.config, weights.description.settings)
    export(weights, settings, Pipeline.from_weights(weights, options.config).network, options.output.resolve())
    print(f"Exported to {options.output}")
