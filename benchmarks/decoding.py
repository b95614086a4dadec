"""Time AR's decoding against transformers' `generate`, from token ids to token ids, on this machine's device.

Both models have random weights, and each row is ended after a set number of tokens, so both write the same number.
Qwen3 has AR's very block: RMSNorm, normed queries and keys, RoPE and SwiGLU.
They take turns, and each figure is a median.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from elf_lightning.core.batch import Batch
from elf_lightning.data.layout import Layout
from elf_lightning.families.autoregressive import ARFamily
from elf_lightning.families.autoregressive.sampler import ARSampler
from elf_lightning.families.common.open_rows import OpenRows
from elf_lightning.families.common.transformer import Shape
from elf_lightning.layers.compilation import accelerate, has_bf16
from elf_lightning.tokenizer import SpecialIds

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
SPECIAL = SpecialIds(pad=0, eos=1, unk=2)


class Size(NamedTuple):
    """A network, the length of its rows, and the median tokens of an output."""

    shape: Shape
    vocabulary: int
    length: int
    output: int


SIZES = {
    "tiny": Size(Shape(3, 192, 4), 12180, 56, 16),  # as on Multi30k
    "elf_b": Size(Shape(), 32100, 128, 32 if DEVICE.type == "cuda" else 6),
}
#: Of `tiny` AR on Multi30k: the deviation of the logarithm of its outputs' lengths, and how much longer a source is.
SPREAD, SOURCE_RATIO = 0.28, 1.15
#: From some sources, the length of each one's output and the beams, to token ids.
Write = Callable[[Batch, Tensor, int], object]


def rows_of(size: Size, count: int, equal: bool) -> tuple[Batch, Tensor]:
    deviations = torch.special.ndtri((torch.arange(count) + 0.5) / count) * (0 if equal else SPREAD)
    outputs, rng = (size.output * deviations.exp()).round().long(), np.random.default_rng(0)
    pairs = [(rng.integers(3, size.vocabulary, round(SOURCE_RATIO * tokens)), []) for tokens in outputs.tolist()]
    layout = Layout(size.length, size.length - int(outputs.max()))
    return layout.batch(pairs, range(count), range(count), SPECIAL), outputs.to(DEVICE)


def ours(size: Size, compiled: bool) -> Write:
    family = ARFamily(size.shape)
    network = family.new_network(torch.arange(size.vocabulary), SPECIAL).to(DEVICE).requires_grad_(False)
    network.unembedding.bias[SPECIAL.eos] = -100
    accelerate(network, has_bf16(DEVICE), compiled)

    thin_out, rng = OpenRows.thin_out, np.random.default_rng(0)

    @torch.no_grad()
    def write(rows: Batch, outputs: Tensor, beams: int) -> object:
        def end_rows(open_rows: OpenRows, written: int) -> Tensor | None:
            open_rows.is_open &= outputs[open_rows.numbers] > written
            return thin_out(open_rows, written)

        with patch.object(OpenRows, "thin_out", end_rows):
            return family.sample(network, rows, ARSampler(0, beams=beams), [rng] * len(rows)).tolist()

    return write


def theirs(size: Size, peer: str) -> Write:
    import transformers

    depth, width, heads = size.shape.depth, size.shape.width, size.shape.heads
    settings: dict[str, Any] = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    if peer == "qwen3":
        settings |= {"intermediate_size": 8 * width // 3, "num_key_value_heads": heads, "head_dim": width // heads}
    tokens = {"vocab_size": size.vocabulary, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(peer, tie_word_embeddings=True, **settings, **tokens)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.to(DEVICE, torch.bfloat16 if has_bf16(DEVICE) else torch.float32)

    def write(rows: Batch, outputs: Tensor, beams: int) -> object:
        longest = int(rows.is_source.sum(1).max())
        prompts = rows.tokens.masked_fill(~rows.is_source, 0)[:, :longest].flip(1).to(DEVICE)  # padded on the left
        ends = longest + outputs

        def has_ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return (ids.shape[1] >= ends).repeat_interleave(len(ids) // len(ends))

        options = {"num_beams": beams, "do_sample": False, "max_length": int(ends.max())}
        return model.generate(prompts, attention_mask=prompts > 0, stopping_criteria=[has_ended], **options).tolist()

    return write


def median_seconds(writers: list[Write], rows: Batch, outputs: Tensor, beams: int, options: Any) -> list[float]:
    """Of each writer, over as many turns as fit the time."""
    clock, turns = time.process_time if options.process_time else time.perf_counter, []
    first = torch.arange(len(rows) if DEVICE.type == "cuda" or options.compile else 1)
    for write in writers:  # untimed
        write(rows[first], outputs[first], beams)
    while not turns or sum(map(sum, turns)) < options.seconds:
        turns.append([])
        for write in writers:
            start = clock()
            write(rows, outputs, beams)
            turns[-1].append(clock() - start)
    return [statistics.median(seconds) for seconds in zip(*turns, strict=True)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--peers", nargs="+", choices=["qwen3", "gpt2"], default=["qwen3"])
    parser.add_argument("--equal", action="store_true", help="All rows are equally long, so none ends early.")
    parser.add_argument("--compile", action="store_true", help="Compile our blocks.")
    parser.add_argument("--seconds", type=float, default=3, help="Repeat each case for this long.")
    parser.add_argument("--process_time", action="store_true", help="For a busy machine, with one thread.")
    options = parser.parse_args(arguments)
    for name in options.sizes:
        size = SIZES[name]
        writers = [ours(size, options.compile), *(theirs(size, peer) for peer in options.peers)]
        for count, beams in product(options.rows, options.beams):
            seconds, *of_peers = median_seconds(writers, *rows_of(size, count, options.equal), beams, options)
            peers = zip(options.peers, of_peers, strict=True)
            ratios = "".join(f"; {peer} {other:.3g} s, so {other / seconds:.2f} times as fast" for peer, other in peers)
            print(f"{name}, {count} rows, {beams} beams: {seconds:.3g} s{ratios}", flush=True)


if __name__ == "__main__":
    main()
