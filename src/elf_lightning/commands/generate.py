"""`elf generate`: write text with a trained model."""

import signal
import sys
from argparse import BooleanOptionalAction
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.help import sections
from elf_lightning.commands.parser import CommandParser
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.reading.lines import is_text, json_line
from elf_lightning.data.reading.texts import one_line, read_texts, writes_json_lines
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.sampling import Sample
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.settings.flags import read_flag
from elf_lightning.weights.loader import load_weights, locate


def parser(command: str) -> CommandParser:
    parser = CommandParser(
        command,
        "Write text with a trained model. A sampler's settings default to the model's own.",
        lambda: sections("sampler", BaseSampler),
    )
    parser.add_weights()
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--source", action="append", metavar="TEXT", help="A source for a pair model. May repeat.")
    what.add_argument(
        "--prompt",
        action="append",
        metavar="TEXT",
        help="For a text model, a text to continue. <gap:3> in it is filled with 3 tokens, and <gap:2-5> with 2 to 5. "
        "<end> ends the text. May repeat.",
    )
    what.add_argument("--input", type=Path, metavar="FILE", help="Sources or prompts: one a line, or a table's column.")
    add = parser.add_argument
    add("--source_column", help="That column, where --input is a table. Default: source, or prompt.")
    add("--num_samples", type=int, metavar="N", help="How many texts, or how many for each. Default 1.")
    add("--candidates", type=int, metavar="N", help="Draw N for each text, and keep the one that agrees best with all.")
    add("--rewrite", type=float, metavar="STRENGTH", help="Noise each prompt this far, from 0 to 1, and denoise it.")
    add(
        "--output", type=Path, metavar="FILE", help="JSON Lines if it ends in .jsonl, else plain lines. Default: print."
    )
    add("--seed", type=int, default=0, help="With a sample's number, it fixes the sample.")
    add("--batch_size", type=int, help="Samples at a time. It changes the memory, not the samples.")
    add("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    add("--precision", choices=["32-true", "bf16-mixed"], help="Default: bf16 on a GPU that has it.")
    add("--compile", action=BooleanOptionalAction, help="Compile the blocks. Default: for a large request on a GPU.")
    add("--trajectory", action="store_true", help="Also show the decoded prediction at each step.")
    add("--raw_weights", action="store_true", help="Use the raw weights instead of the EMA.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, words = parser(command).read(arguments, ["sampler"])
    flags = dict(read_flag(key, text) for key, text in words)
    sampler_class = [(key, flags.pop(key)) for key in ("sampler", "sampler.class_path") if key in flags]
    changes = {key.removeprefix("sampler."): value for key, value in flags.items()}
    require_at_least(1, num_samples=options.num_samples)
    given, output, plain = options.source or options.prompt, options.output, not writes_json_lines(options.output)
    require(all(map(is_text, given or [])), f"--{'source' if options.source else 'prompt'} is not UTF-8 text.")
    require(options.input or not options.source_column, "--source_column needs --input.")
    if output:
        require(
            not (plain and options.trajectory), "Plain lines have no room for --trajectory. Write to a .jsonl file."
        )
        require(not output.exists() or output.is_file(), f"--output {output} is not a regular file.")
        for read in filter(None, (options.input, locate(options.weights))):
            require(not (output.exists() and output.samefile(read)), f"--output would overwrite its input, {read}.")

    quiet_transformers(needed=bool(given or options.input))
    weights = load_weights(options.weights, options.config, options.raw_weights)
    pipeline = Pipeline.from_weights(weights, options.config, sampler_class)
    del weights  # the pipeline has its own copy
    pipeline.to(options.device, options.compile, options.precision)
    name = "source" if pipeline.layout.has_source else "prompt"
    require(name == "source" or not options.source, "This model takes no source. Give it a text with --prompt.")
    require(name == "prompt" or not options.prompt, "This model was trained on pairs. Give it a --source.")
    if options.input:
        given = read_texts(options.input, options.source_column, name, keep_spaces=name == "prompt")
        require(any(given), f"{options.input} is empty.")
    each = options.num_samples or 1
    total, joined = each * len(given or [""]), 0
    request = {key: getattr(options, key) for key in ("seed", "batch_size", "trajectory", "rewrite", "candidates")}
    batches = pipeline.stream(given, sampler=changes, num_samples=each, **request)
    with _keeping(output) as file, tqdm(None, "Sampling", total, leave=False, unit=" samples", disable=None) as bar:
        # On a terminal a text keeps its line breaks. A file or a pipe gets one line for each.
        line = str if file.isatty() else one_line
        for batch in batches:
            with tqdm.external_write_mode():
                for sample in batch:
                    for step, text in enumerate(sample.trajectory or [], 1):
                        print(f"[sample {sample.index}, step {step}/{len(sample.trajectory or [])}] {one_line(text)}")
                    joined += plain and line(sample.text) != sample.text
                    file.write(line(sample.text) + "\n" if plain else json_line(_record(sample, name, given, each)))
                file.flush()
            bar.update(len(batch))
    if joined:
        print(f"{joined} of {total} texts had their lines joined. --output FILE.jsonl keeps them.", file=sys.stderr)
    if output:
        print(f"Wrote {total} samples to {output}", file=sys.stderr)


def _record(sample: Sample, name: str, given: list[str] | None, each: int) -> dict[str, Any]:
    record: dict[str, Any] = {"id": sample.index, "generated": sample.text}
    record |= {name: given[sample.index // each]} if given else {}
    record |= {"source_cut": sample.source_cut} if name == "source" else {}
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
