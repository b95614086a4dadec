"""`elf generate`: write text with a trained model."""

import sys
from argparse import BooleanOptionalAction
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from elf_lightning.commands import quiet_transformers
from elf_lightning.commands.best import with_best_sampler
from elf_lightning.commands.generated import OutputRecords, Write, keeping, lines_writer, recording_writer
from elf_lightning.commands.help import sections
from elf_lightning.commands.parser import CommandParser
from elf_lightning.core.sampling import BaseSampler
from elf_lightning.data.reading.lines import is_text
from elf_lightning.data.reading.tables import is_table
from elf_lightning.data.reading.texts import TextRows, one_line, read_text_rows
from elf_lightning.data.writing_tables import writes_table
from elf_lightning.inference.instructions import read_instructions
from elf_lightning.inference.pipeline import Pipeline
from elf_lightning.inference.sampling import Sample
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.runtime.limits import RECORDED_SAMPLES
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
    add("--max_tokens", type=int, metavar="N", help="End each text after N tokens beyond its source or prompt.")
    add("--candidates", type=int, metavar="N", help="Draw N for each text, and keep the one that agrees best with all.")
    add("--rewrite", type=float, metavar="STRENGTH", help="Noise each prompt this far, from 0 to 1, and denoise it.")
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="A .csv, .tsv, .jsonl or .parquet gets the input's columns and `generated`, an .html or .gif the steps, "
        "and any other name plain lines. Default: print.",
    )
    add("--seed", type=int, default=0, help="With a sample's number, it fixes the sample.")
    add("--batch_size", type=int, help="Samples at a time. It changes the memory, not the samples.")
    add("--device", help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    add("--precision", choices=["32-true", "bf16-mixed"], help="Default: bf16 on a GPU that has it.")
    add("--compile", action=BooleanOptionalAction, help="Compile the blocks. Default: for a large request on a GPU.")
    add("--trajectory", action="store_true", help="Show each step. A terminal redraws the text in place.")
    add("--raw_weights", action="store_true", help="Use the raw weights instead of the EMA.")
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    options, words = parser(command).read(arguments, ["sampler"])
    flags = dict(read_flag(key, text) for key, text in words)
    sampler_class = [(key, flags.pop(key)) for key in ("sampler", "sampler.class_path") if key in flags]
    changes = {key.removeprefix("sampler."): value for key, value in flags.items()}
    require_at_least(1, num_samples=options.num_samples)
    given, output, plain = options.source or options.prompt, options.output, not writes_table(options.output)
    require(all(map(is_text, given or [])), f"--{'source' if options.source else 'prompt'} is not UTF-8 text.")
    require(options.input or not options.source_column, "--source_column needs --input.")
    suffix = output.suffix.lower() if output else ""
    is_recording = suffix in RECORDED_SAMPLES
    if output:
        require(
            is_recording or not (plain and options.trajectory),
            "Plain lines have no room for --trajectory. Write to a .jsonl, .html or .gif file.",
        )
        require(not output.exists() or output.is_file(), f"--output {output} is not a regular file.")
        for read in filter(None, (options.input, locate(options.weights))):
            require(not (output.exists() and output.samefile(read)), f"--output would overwrite its input, {read}.")

    quiet_transformers(needed=bool(given or options.input))
    weights = load_weights(options.weights, options.config, options.raw_weights)
    default_sampler = with_best_sampler(sampler_class, weights, options.config, only_writes=True)
    pipeline = Pipeline.from_weights(weights, options.config, default_sampler)
    del weights  # the pipeline has its own copy
    pipeline.to(options.device, options.compile, options.precision)
    name = "source" if pipeline.layout.has_source else "prompt"
    require(name == "source" or not options.source, "This model takes no source. Give it a text with --prompt.")
    require(name == "prompt" or not options.prompt, "This model was trained on pairs. Give it a --source.")
    rows = TextRows(given or [])
    if options.input:
        if pipeline.layout.template and is_table(options.input) and not options.source_column:
            rows = read_instructions(options.input, pipeline.tokenizer, pipeline.layout)
        else:
            rows = read_text_rows(options.input, options.source_column, name, name == "prompt", with_records=not plain)
        require(any(given := rows.texts), f"{options.input} is empty.")
    each = options.num_samples or 1
    total = each * len(given or [""])
    most = RECORDED_SAMPLES.get(suffix, total)
    require(total <= most, f"One {suffix} file shows at most {most} samples, not {total:,}. A .jsonl takes any number.")
    request = {key: getattr(options, key) for key in ("seed", "batch_size", "rewrite", "candidates", "max_tokens")}
    trajectory = options.trajectory or is_recording
    stream = partial(pipeline.stream, given, sampler=changes, num_samples=each, trajectory=trajectory, **request)

    def source_of(index: int) -> str:
        return rows.texts[index // each] if name == "source" else ""

    if options.trajectory and not output and sys.stdout.isatty():
        _redraw(stream, source_of)
    elif is_recording:
        record = partial(recording_writer, suffix=suffix, title=pipeline.family.name, source_of=source_of)
        _write(stream(), total, output, record, prints_steps=False)
    else:
        writer = lines_writer if plain else OutputRecords(rows, name, each, suffix, trajectory).writer
        _write(stream(), total, output, writer, prints_steps=trajectory)


def _redraw(stream: Callable[..., Iterator[list[Sample]]], source_of: Callable[[int], str]) -> None:
    from elf_lightning.inference.views.terminal import TerminalView

    view = TerminalView()
    batches = stream(batch_size=1, watch=lambda path: view.show_step(path, source_of(path.index)))
    with view:
        for (sample,) in batches:
            assert sample.steps
            view.show_sample(sample.steps, source_of(sample.index))


def _write(
    batches: Iterator[list[Sample]],
    total: int,
    output: Path | None,
    writer: Callable[[Any], AbstractContextManager[Write]],
    prints_steps: bool,
) -> None:
    bar = tqdm(None, "Sampling", total, leave=False, unit=" samples", disable=None)
    with keeping(output) as file, writer(file) as write, bar:
        for batch in batches:
            with tqdm.external_write_mode():
                for sample in batch:
                    steps = sample.trajectory or []
                    for step, text in enumerate(steps if prints_steps else [], 1):
                        print(f"[sample {sample.index}, step {step}/{len(steps)}] {one_line(text)}")
                    write(sample)
                file.flush()
            bar.update(len(batch))
    if output:
        print(f"Wrote {total} samples to {output}", file=sys.stderr)
