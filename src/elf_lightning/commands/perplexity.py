"""`elf perplexity`: how likely a model finds a file."""

import json
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

from elf_lightning.commands.parser import CommandParser
from elf_lightning.data.modules import PairDataModule, TextDataModule
from elf_lightning.evaluation.metrics.likelihood import perplexity, vocabulary_digest
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.runtime.errors import require, require_at_least


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command, "Print one JSON object: a file's perplexity under a model, or an upper bound on it."
    )
    add = parser.add_argument
    add("file", help="Texts, or pairs for a model of pairs, in any form that --data.validation takes.")
    parser.add_weights()
    add("--text_column", help="For a model of text, the column with the text. Default: text.")
    add("--source_column", help="For a model of pairs, the column with the source. Default: source.")
    add("--target_column", help="For a model of pairs, the column that is scored. Default: target.")
    add("--draws", type=int, default=8, metavar="N", help="A bound is the mean over N corruptions.")
    add("--seed", type=int, default=0, help="The seed of the first of them.")
    add("--batch_size", type=int, help="Rows at a time. It changes the memory, not the result.")
    add("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    add("--raw_weights", action="store_true", help="Use the raw weights instead of the EMA.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, _ = parser(command).read(arguments)
    require_at_least(1, draws=options.draws, batch_size=options.batch_size)
    require_at_least(0, seed=options.seed)

    model = Pipeline.from_pretrained(options.weights, options.config, options.device, options.raw_weights, "32-true")
    require(
        model.family.likelihood,
        f"{model.family.name} models have no likelihood, and so no perplexity. `elf score` judges their samples.",
    )
    layout = model.layout
    named = ("text_column", "source_column", "target_column")
    settings: dict[str, Any] = {name: column for name in named if (column := getattr(options, name)) is not None}
    for name in settings:
        require((name != "text_column") == layout.has_source, f"--{name} does not apply to a model of {layout.task}.")
    settings |= {"source_length": layout.source_length} if layout.has_source else {}
    with tempfile.TemporaryDirectory() as cache:
        kind = PairDataModule if layout.has_source else TextDataModule
        data = kind(test=options.file, length=layout.length, cache_dir=cache, **settings)
        data.use_tokenizer(model.tokenizer)
        rows, seeds = data.rows("test"), range(options.seed, options.seed + options.draws)
        require(len(rows), f"{options.file} holds no text.")
        figures = perplexity(model.family, model.network, rows, seeds, options.batch_size or model.rows_at_a_time)
    if figures["unknown_tokens"]:
        share = f"{figures['unknown_tokens']:,} of {figures['tokens']:,} tokens"
        warnings.warn(f"{share} are outside the model's vocabulary, and were scored as <unk>.", stacklevel=1)
    print(json.dumps(figures | {"vocabulary": vocabulary_digest(model.network, model.tokenizer)}))
