"""Time ELF-B's training and sampling on this machine's device. Run it while the machine is idle.

Each case runs in a process of its own, so that its peak memory is its own. With --peer, another program runs each case
right after ours. It gets the case as a JSON argument, and prints {"seconds": ..., "peak_memory_gb": ...} as its last
line: the time of a whole training step or sampling call, over `repeats` that follow `warmup` untimed ones.
"""

import argparse
import json
import math
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

Case = dict[str, Any]


def cases(gpu: bool) -> dict[str, Case]:
    def case(kind: str, rows: int, length: int, **more: int) -> Case:
        return {
            "kind": kind,
            "rows": rows,
            "length": length,
            "warmup": 3 if gpu else 1,
            "repeats": 10 if gpu else 3,
        } | more

    def memory(depth: int, width: int) -> Case:
        """Two uncompiled steps of one pass, as `owt/elf_m` and `owt/elf_l` have it."""
        flags = f"--model.network.depth {depth} --model.network.width {width} --model.network.heads 16"
        flags += " --model.micro_batch_size 16 --model.compile false"
        return case("train", 16, 1024) | {"warmup": 1, "repeats": 1, "flags": flags, "ours_only": True}

    found = {
        "train_1024": case("train", 64 if gpu else 5, 1024),  # 64 rows: one of the paper's eight GPUs' share
        "sample_text": case("sample", 64 if gpu else 1, 1024, steps=32 if gpu else 8, source_length=0),
        "train_128": case("train", 64 if gpu else 20, 128),
        "sample_pairs": case("sample", 256 if gpu else 4, 128, steps=64 if gpu else 8, source_length=64),
    }
    if gpu:
        found |= {name: own | {"warmup": 1, "repeats": 2} for name, own in found.items() if own["kind"] == "sample"}
        found["one_sample"] = case("sample", 1, 1024, steps=32, source_length=0) | {"warmup": 1, "repeats": 3}
        found |= {"memory_elf_m": memory(24, 1056), "memory_elf_l": memory(32, 1280)}
    return found


def now() -> float:
    """The time at which all queued work is done."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def train(case: Case, flags: list[str], config: str = "owt/elf_b") -> dict[str, Any]:
    """The real training loop on random words, with data, optimizer and EMA. One more step is then timed by part."""
    from lightning.pytorch import Callback

    from elf_lightning.commands.arguments import read
    from elf_lightning.layers.unembedding import Unembedding
    from elf_lightning.networks import Embedder
    from elf_lightning.stages.trainers import make_trainer
    from elf_lightning.training.optimizers import Muon

    first, last, starts, parts = case["warmup"], case["warmup"] + case["repeats"], {}, Counter()

    def timed(name: str, owner: type, method: str) -> Any:
        original = getattr(owner, method)

        def run(*positional: Any, **named: Any) -> Any:
            start, result = now(), original(*positional, **named)
            parts[name] += now() - start
            return result

        return patch.object(owner, method, run)

    class Clock(Callback):
        def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
            if trainer.global_step in (first, last, last + 1):  # in between, the host may run ahead of a GPU
                starts[trainer.global_step] = now()
            if trainer.global_step == last:
                patches.enter_context(timed("encoder", Embedder, "__call__"))
                patches.enter_context(timed("cross-entropy", Unembedding, "loss"))
                patches.enter_context(timed("optimizer", Muon, "update"))
            if trainer.global_step > last:
                raise TimeoutError  # timed enough

    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches, suppress(TimeoutError):
        words = random.Random(0).choices(["the", "dog", "house", "red"], k=16 * case["rows"] * case["length"])
        Path(folder, "text.txt").write_text(" ".join(words))
        arguments = f"--config {config} --data.batch_size {case['rows']} --data.length {case['length']}"
        arguments += f" --trainer.devices 1 --trainer.max_epochs 999 --trainer.logger false {case.get('flags', '')}"
        paths = ["--data.train", f"{folder}/text.txt", "--data.cache_dir", folder]
        experiment = read("fit", [*arguments.split(), *paths, *flags]).experiment()
        trainer = make_trainer(experiment.trainer_options, [experiment.ema, Clock()], training=True)
        trainer.fit(experiment.model, experiment.data)
    whole = starts[last + 1] - starts[last]
    shares = {name: seconds / whole for name, seconds in (dict(parts) | {"network": whole - parts.total()}).items()}
    seconds = (starts[last] - starts[first]) / case["repeats"]
    return {"seconds": seconds, "flops": case["rows"] * experiment.model.flops_per_row, "parts": shares}


def pass_flops(network: Any, length: int) -> tuple[int, int, int]:
    """The operations for one row of a denoise pass, of a decode pass, and of its logits. No backward is counted."""
    unembedding = network.unembedding
    model = network.without_weights(network.architecture, network.embedding_width, unembedding.out_features)

    def count(rows: int, denoise: bool) -> int:
        z, t = torch.empty(rows, length, network.embedding_width, device="meta"), torch.empty(rows, device="meta")
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(z, z, t, t, rows if denoise else 0)
        return counter.get_total_flops()

    per_batch = count(0, True)
    return count(1, True) - per_batch, count(1, False) - per_batch, 2 * unembedding.weight.numel() * length


def sample(case: Case, device: torch.device) -> dict[str, float]:
    """From noise to text. Pairs are encoded too, and sampled with source guidance."""
    from elf_lightning import Pipeline, Sampler
    from elf_lightning.data.layout import Layout
    from elf_lightning.families.elf import ELFFamily
    from elf_lightning.networks import Architecture, Network
    from elf_lightning.tokenizer import T5_SMALL, Tokenizer

    tokenizer, layout = Tokenizer.load(T5_SMALL), Layout(case["length"], case["source_length"])
    network = Network(Architecture(), 512, torch.arange(len(tokenizer)))
    sampler = Sampler(case["steps"], 0.0, 1.0, 2.0) if layout.has_source else Sampler(case["steps"])
    pipeline = Pipeline(ELFFamily(), network, tokenizer, layout, sampler).to(device, compile=device.type == "cuda")
    request = {"sources": ["dog " * 63] * case["rows"]} if layout.has_source else {"num_samples": case["rows"]}
    seconds = []
    for _ in range(case["warmup"] + case["repeats"]):
        start = time.perf_counter()
        pipeline(**request, batch_size=case["rows"], progress=False)
        seconds.append(time.perf_counter() - start)
    denoise, decode, logits = pass_flops(network, layout.length)
    flops = case["rows"] * ((1 + layout.has_source) * sampler.steps * denoise + decode + logits)
    return {"seconds": statistics.median(seconds[case["warmup"] :]), "flops": flops}


def measure(case: Case, flags: list[str]) -> dict[str, float]:
    from elf_lightning.training.cost import peak_flops, peak_memory

    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    result = train(case, flags) if case["kind"] == "train" else sample(case, device)
    return result | {"peak_memory_gb": peak_memory(device), "peak_flops": peak_flops(device, device.type == "cuda")}


def last_line(command: list[str]) -> dict[str, Any]:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `elf fit`.", allow_abbrev=False)
    parser.add_argument("--peer", metavar="COMMAND", help="Another program to time on the same cases.")
    parser.add_argument("--only", nargs="+", choices=list(cases(gpu)), default=list(cases(gpu)))
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, default=math.inf, help="Begin no case after this long.")
    options, flags = parser.parse_known_args()
    if options.case:
        print(json.dumps(measure(options.case, flags)))
        return
    device = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{device}, torch {torch.__version__}", flush=True)
    began = time.perf_counter()
    for name in options.only:
        if time.perf_counter() - began > options.seconds:
            print(f"{name}: no time was left. Run it with --only {name}.", flush=True)
            continue
        case = cases(gpu)[name]
        ours = last_line([sys.executable, __file__, "--case", json.dumps(case), *flags])
        line = (
            f"{name}, {case['rows']} rows: {ours['seconds']:.3g} s, "
            f"{case['rows'] * case['length'] / ours['seconds']:,.0f} positions/s, "
            f"{ours['flops'] / ours['seconds'] / ours['peak_flops']:.0%} of the peak of "
            f"{ours['peak_flops'] / 1e12:.3g} TFLOPS, {ours['peak_memory_gb']:.2f} GB"
        )
        if parts := ours.get("parts"):
            line += f" ({', '.join(f'{part} {share:.0%}' for part, share in parts.items())})"
        if options.peer and not case.get("ours_only"):
            peer = last_line([*shlex.split(options.peer), json.dumps(case)])
            line += (
                f"; the peer: {peer['seconds']:.3g} s, {peer['peak_memory_gb']:.2f} GB; so "
                f"{peer['seconds'] / ours['seconds']:.2f} times as fast in "
                f"{ours['peak_memory_gb'] / peer['peak_memory_gb']:.2f} of the memory"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
