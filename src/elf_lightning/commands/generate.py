"""`elf generate`: write text with a trained model."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from docstring_parser import parse
from tqdm import tqdm

from elf_lightning.commands import Parser, quiet_transformers
from elf_lightning.data.lines import is_text, json_line
from elf_lightning.data.texts import one_line, read_texts, writes_json_lines
from elf_lightning.errors import require, require_at_least
from elf_lightning.flow import Sampler
from elf_lightning.pipeline import Pipeline, Sample
from elf_lightning.weights.loader import locate


def _parser() -> Parser:
    parser = Parser("generate", "Write text with a trained model.")
    parser.add_weights()
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--num_samples", type=int, help="How many texts, from a model that takes no source. Default 1.")
    what.add_argument("--source", action="append", metavar="TEXT", help="A source for a pair model. May repeat.")
    what.add_argument("--input", type=Path, metavar="FILE", help="Sources: one on each line, or a table's column.")
    parser.add_argument("--source_column", help="That column, where --input is a table. Default: source.")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="JSON Lines if it ends in .jsonl, else plain lines. Default: print."
    )
    parser.add_argument("--seed", type=int, default=0, help="With a sample's number, it fixes the sample. Default 0.")
    parser.add_argument("--batch_size", type=int, help="Samples at a time. It changes the memory, not the samples.")
    parser.add_argument("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    parser.add_argument("--compile", action="store_true", help="Compile the blocks, for many samples on a GPU.")
    parser.add_argument("--trajectory", action="store_true", help="Also show the decoded prediction at each step.")
    parser.add_argument("--raw_weights", action="store_true", help="Use the raw weights instead of the EMA.")
    sampler = parser.add_argument_group("sampler", "Each defaults to the model's own.")
    helps = {setting.arg_name: setting.description for setting in parse(Sampler.__doc__ or "").params}
    for field in fields(Sampler):
        choices = getattr(field.type, "__args__", None)
        metavar = None if choices else "N"
        options: dict[str, Any] = {"type": type(field.default), "choices": choices, "metavar": metavar}
        sampler.add_argument(f"--sampler.{field.name}", help=helps[field.name], **options)
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    require_at_least(1, num_samples=options.num_samples)
    sources, output = options.source, options.output
    require(all(map(is_text, sources or [])), "--source is not UTF-8 text.")
    require(options.input or not options.source_column, "--source_column needs --input.")
    if options.input:
        sources = read_texts(options.input, options.source_column, "source")
        require(any(sources), f"{options.input} is empty.")
    plain = not writes_json_lines(output)
    if output:
        require(
            not (plain and options.trajectory), "Plain lines have no room for --trajectory. Write to a .jsonl file."
        )
        require(not output.exists() or output.is_file(), f"--output {output} is not a regular file.")
        for given in filter(None, (options.input, locate(options.weights))):
            require(not (output.exists() and output.samefile(given)), f"--output would overwrite its input, {given}.")

    quiet_transformers(needed=sources is not None)
    pipeline = Pipeline.from_pretrained(options.weights, options.config, options.device, options.raw_weights)
    pipeline.to(pipeline.network.device, options.compile)
    flags = {field.name: getattr(options, f"sampler.{field.name}") for field in fields(Sampler)}
    sampler = replace(pipeline.sampler, **{name: value for name, value in flags.items() if value is not None})
    total = len(sources) if sources else options.num_samples or 1
    batches = pipeline.stream(
        range(total), sources, sampler, options.seed, options.batch_size, None, options.trajectory
    )

    cut = 0
    with _keeping(output) as file, tqdm(None, "Sampling", total, leave=False, unit=" samples", disable=None) as bar:
        for batch in batches:
            with tqdm.external_write_mode():
                for sample in batch:
                    cut += sample.source_cut
                    for step, text in enumerate(sample.trajectory or [], 1):
                        print(f"[sample {sample.index}, step {step}/{sampler.steps}] {text}")
                    file.write(one_line(sample.text) + "\n" if plain else json_line(_record(sample, sources)))
                file.flush()
            bar.update(len(batch))
    if cut:
        print(
            f"{cut} of {total} sources were cut to the model's {pipeline.layout.source_length} tokens.", file=sys.stderr
        )
    if output:
        print(f"Wrote {total} samples to {output}", file=sys.stderr)


def _record(sample: Sample, sources: list[str] | None) -> dict[str, Any]:
    record: dict[str, Any] = {"id": sample.index, "generated": sample.text}
    record |= {"source": sources[sample.index], "source_cut": sample.source_cut} if sources else {}
    return record | ({"trajectory": sample.trajectory} if sample.trajectory else {})


@contextmanager
def _keeping(output: Path | None) -> Iterator[TextIO]:
    """Write straight to a new file. One that exists is replaced only by a finished result, which grows beside it."""
    if output is None:
        yield sys.stdout
        return
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    beside = (output.with_name(f"{output.stem}.partial{number or ''}{output.suffix}") for number in count())
    path = next(name for name in beside if not name.exists()) if output.exists() else output
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            yield file
    except BaseException:
        if path.stat().st_size:
            print(f"\nThe finished samples are in {path}", file=sys.stderr)
        else:
            path.unlink()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    path.replace(output)
