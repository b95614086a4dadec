"""Time each baseline's training and sampling at ELF-B's size.

Each case runs in a process of its own, as in speed.py. Other flags go to `elf fit`.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from speed import Case, last_line, train

#: With each family's sampler. AR and E2D2 write from left to right, one pass for each token.
FAMILIES = {"ar": {}, "mdlm": {"steps": 8}, "duo": {"steps": 8}, "e2d2": {}, "flm": {"steps": 8}}
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def cases(gpu: bool) -> dict[str, Case]:
    repeats = {"warmup": 3, "repeats": 10} if gpu else {"warmup": 1, "repeats": 3}
    return {
        "train": {"kind": "train", "rows": 64 if gpu else 2, "length": 1024} | repeats,
        "sample": {"kind": "sample", "rows": 64 if gpu else 4, "length": 1024 if gpu else 64} | repeats,
    }


def median_seconds(work: Callable[[], object], case: Case) -> float:
    seconds = []
    for _ in range(case["warmup"] + case["repeats"]):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[case["warmup"] :])


def sample(name: str, case: Case) -> float:
    from elf_lightning import Pipeline, load_experiment

    built = load_experiment("text", f"baselines/{name}", settings={"data.length": case["length"]})
    family, tokenizer = built.model.family, built.data.tokenizer
    network = family.new_network(torch.arange(len(tokenizer)), tokenizer.special)
    network.unembedding.bias.data[tokenizer.special.eos] = -100  # so that every row is written to its end
    pipeline = Pipeline(family, network, tokenizer, built.data.layout, family.Sampler(**FAMILIES[name])).to(DEVICE)
    return median_seconds(lambda: pipeline(num_samples=case["rows"], batch_size=case["rows"], progress=False), case)


def measure(name: str, case: Case, flags: list[str]) -> dict[str, float]:
    from elf_lightning.training.cost import peak_memory

    if case["kind"] == "train":
        seconds = train(case, ["--config", f"baselines/{name}", "--data.lossless", "false", *flags], "text")["seconds"]
    else:
        seconds = sample(name, case)
    return {"seconds": seconds, "peak_memory_gb": peak_memory(DEVICE)}


def main() -> None:
    known = cases(DEVICE.type == "cuda")
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--only", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options, flags = parser.parse_known_args()
    if options.case:
        print(json.dumps(measure(*options.case, flags)))
        return
    for family in options.families:
        for case in map(known.__getitem__, options.only):
            figures = last_line([sys.executable, __file__, "--case", json.dumps([family, case]), *flags])
            print(
                f"{family}, {case['kind']}, {case['rows']} rows of {case['length']}: {figures['seconds']:.3g} s, "
                f"{case['rows'] * case['length'] / figures['seconds']:,.0f} positions/s, "
                f"{figures['peak_memory_gb']:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
