"""Count the bytes that one training step reads and writes outside its compiled code, by family and part.

The step runs on the meta device as it would on a GPU, in bf16 and with compilation on, so nothing is computed. Each
operation counts its inputs and its outputs once. A look-up counts only the rows that it fetches.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from elf_lightning import load_experiment
from elf_lightning.commands import quiet_transformers
from elf_lightning.core.losses import total
from elf_lightning.layers import graphs
from elf_lightning.layers.compilation import accelerate
from elf_lightning.layers.unembedding import Unembedding
from elf_lightning.networks import Embedder
from elf_lightning.settings.files import known_experiments
from elf_lightning.training.average import WeightAverage
from elf_lightning.training.optimizers import normalise_gradients, skip_unless
from elf_lightning.weights.model import empty_network

_LOOK_UPS = ("embedding", "index", "index_select", "gather")
_IN_PLACE_PARTS = ("scatter_", "scatter_add_", "index_put_", "index_copy_", "index_add_")
_NO_TRAFFIC = ("empty", "empty_like", "new_empty", "_unsafe_view", "empty_strided")
_COMPILED = "compiled"


class Traffic(TorchDispatchMode):
    """An operation of the backward pass belongs to the part that ran its forward."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes: Counter[tuple[str, str]] = Counter()
        self.operations: Counter[str] = Counter()
        self._part, self._part_of_node = "objective, inputs and heads", {}

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        outer, self._part, first = self._part, name, torch.autograd._get_sequence_nr()
        yield
        self._part = outer
        for node in range(first, torch.autograd._get_sequence_nr()):
            self._part_of_node.setdefault(node, name)

    def within(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*positional: Any, **named: Any) -> Any:
            with self.part(name):
                return function(*positional, **named)

        return run

    def __torch_dispatch__(self, operation: Any, types: Any, positional: Any = (), named: Any = None) -> Any:
        result, name = operation(*positional, **named or {}), operation.overloadpacket.__name__
        node = torch._C._current_autograd_node()
        part = self._part_of_node.get(node._sequence_nr(), self._part) if node else self._part
        if operation.is_view or name in _NO_TRAFFIC or part == _COMPILED:
            return result
        read, written = [positional, named], positional[0] if result is None else result
        if name in _LOOK_UPS or name in _IN_PLACE_PARTS:
            read = written = result if name in _LOOK_UPS else positional[1:]
        elif name.endswith("_like") or name.startswith("new_") or name in ("copy_", "normal_", "zero_", "fill_"):
            read = positional[1:]
        tensors = [t for t in tree_leaves([read, written]) if isinstance(t, torch.Tensor) and t.is_meta]
        self.operations[part] += bool(tensors)
        self.bytes[part, name] += sum(map(_size, tensors))
        return result


def _size(tensor: torch.Tensor) -> int:
    """An expanded tensor is read once."""
    shape = [length for length, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return torch.Size(shape).numel() * tensor.element_size()


def every_family() -> list[list[str]]:
    """The experiments of each, at ELF-B's size on rows of 1,024."""
    overlays = ["elf_ce", *(name for name in known_experiments() if name.startswith("baselines/"))]
    return [["owt/elf_b"], *(["text", overlay] for overlay in overlays)]


def count(*experiments: str, rows: int = 64) -> Traffic:
    built, traffic = load_experiment(*experiments), Traffic()
    model, layout, tokenizer = built.model, built.data.layout, built.data.tokenizer
    network = empty_network(model.family, len(tokenizer), tokenizer.special)
    optimizer, average = model.make_optimizer(list(network.named_parameters())), WeightAverage(0.9999, False)
    average.start(network, {})
    pairs = [([5] * layout.source_length, [5] * layout.length)] * rows
    batch = layout.batch(pairs, range(rows), range(rows), tokenizer.special)

    def step() -> None:
        for part in model.micro_batches(batch, "cuda"):
            loss = total(model.family.losses(network, part, seed=0, step=0))[0]
            loss.backward()
        with traffic.part("optimizer, clipping and EMA"):
            norm = normalise_gradients(network.parameters(), torch.ones_like(loss), loss, 1.0)
            skip_unless(norm.isfinite(), optimizer)
            optimizer.step()
            optimizer.zero_grad()
            average.update(network, 1)

    with (
        patch("torch.compile", lambda function, **_: traffic.within(_COMPILED, function)),
        # Attention is compiled. It would refuse a bf16 mask here, since the meta device has no autocast.
        patch("torch.nn.functional.scaled_dot_product_attention", lambda q, k, v, *_, **__: q + (k + v).mean()),
        patch.object(Embedder, "__call__", traffic.within("encoder", Embedder.__call__)),
        patch.object(Unembedding, "loss", traffic.within("logits", Unembedding.loss)),
        patch.object(Unembedding, "chunked_loss", traffic.within("logits", Unembedding.chunked_loss)),
    ):
        graphs.compiled.cache_clear()  # it keeps what `torch.compile` gave it, which here is a stand-in
        accelerate(network, bf16=True, compile_blocks=True)
        step()  # the first makes the moments and loads the encoder
        with traffic:
            step()
    graphs.compiled.cache_clear()
    return traffic


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", help="One experiment and its overlays. Default: every family.")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--top", type=int, default=0, help="Also list the operations that move the most.")
    options = parser.parse_args()
    quiet_transformers()
    for experiments in [options.experiments] if options.experiments else every_family():
        traffic = count(*experiments, rows=options.rows)
        for name, operations in [*traffic.operations.items(), ("all", traffic.operations.total())]:
            size = sum(size for (part, _), size in traffic.bytes.items() if name in (part, "all"))
            line = {"experiment": " ".join(experiments), "part": name, "GB": round(size / 1e9, 1)}
            print(json.dumps(line | {"operations": operations}), flush=True)
        for (part, name), size in traffic.bytes.most_common(options.top):
            print(f"{size / 1e9:6.2f} GB  {name} ({part})")
