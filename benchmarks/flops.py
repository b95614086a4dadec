"""Count the operations of the real training step, attention and the encoder included.

Prints one JSON object of GFLOP per row, by experiment. The step runs on the meta device, so nothing is computed.
The optimizer's work is per step, not per row, and is left out. Every position of a row is filled: the worst case.
A distillation's figure is the mean over its rounds.
"""

import argparse
import json
from functools import partial
from statistics import fmean

from elf_lightning import load_experiment
from elf_lightning.commands import quiet_transformers
from elf_lightning.training.operations import count_flops
from elf_lightning.weights.model import empty_network

ROWS = 10  # a multiple of 10 holds the modes in exactly their shares
EXPERIMENTS = ["owt/elf_b", "owt/elf_m", "owt/elf_l", "wmt14/elf_b", "xsum/elf_b"]


def gflop_per_row(experiment: str) -> float:
    built = load_experiment(experiment)
    family, layout, tokenizer = built.model.family, built.data.layout, built.data.tokenizer
    network = empty_network(family, len(tokenizer), tokenizer.special)
    rows = [([5] * layout.source_length, [5] * layout.length)] * ROWS
    batch = layout.batch(rows, range(ROWS), range(ROWS), tokenizer.special)
    losses = [partial(family.losses, network)]
    if experiment.startswith("distill/"):
        teacher = empty_network(family, len(tokenizer), tokenizer.special).requires_grad_(False)
        method = built.distill
        losses = [partial(method.losses, family, network, teacher, round) for round in method.plan(family)]
    return fmean(count_flops(partial(of, seed=0, step=0), batch, positions_per_pass=2**20) for of in losses) / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS)
    quiet_transformers()
    print(json.dumps({name: round(gflop_per_row(name), 1) for name in parser.parse_args().experiments}))
