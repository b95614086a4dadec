"""Count the operations of the real training step, attention and the encoder included.

Prints one JSON object of GFLOP per row, by experiment. The step runs on the meta device, so nothing is computed.
The optimizer's work is per step, not per row, and is left out. Every position of a row is filled: the worst case.
"""

import argparse
import json

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from elf_lightning.commands import quiet_transformers
from elf_lightning.data.layout import Layout
from elf_lightning.experiments import compose
from elf_lightning.flow import Objective
from elf_lightning.networks import Architecture, Embedder, Network
from elf_lightning.settings import instantiate
from elf_lightning.tokenizer import T5_SMALL, Tokenizer

ROWS = 40  # a multiple of 10 holds the modes in exactly their shares
EXPERIMENTS = ["owt/elf_b", "owt/elf_m", "owt/elf_l", "wmt14/elf_b", "xsum/elf_b"]


def gflop_per_row(experiment: str) -> float:
    settings = compose([experiment])
    embedder = instantiate(Embedder, settings, "model.embedder")
    objective = instantiate(Objective, settings, "model.objective")
    architecture, layout = instantiate(Architecture, settings, "model.network"), Layout.of(settings["data"])
    network = Network.without_weights(architecture, embedder.width, len(Tokenizer.load(T5_SMALL)))
    batch = layout.batch(
        [([5] * layout.source_length, [5] * layout.length)] * ROWS,
        range(ROWS),
        range(ROWS),
        Tokenizer.load(T5_SMALL).special,
    )
    draws = objective.draw(batch, 0, embedder.width, network.device)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        objective(network, embedder(network, batch, draws.drop_source), batch, draws).loss.backward()
    return counter.get_total_flops() / ROWS / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS)
    quiet_transformers()
    print(json.dumps({name: round(gflop_per_row(name), 1) for name in parser.parse_args().experiments}))
