"""Time ELF-B's training and sampling on this machine's device. Run it while the machine is idle.

Each case runs in a process of its own, so that its peak memory is its own. With --peer, another program runs each case
right after ours. It gets the case as a JSON argument, and prints {"seconds": ..., "peak_memory_gb": ...} as its last
line: the median time of a whole training step or sampling call, over `repeats` that follow `warmup` untimed ones.
"""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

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

    return {
        "train_128": case("train", 512 if gpu else 20, 128),
        "train_1024": case("train", 64 if gpu else 5, 1024),  # 64 rows: one of the paper's eight GPUs' share
        "sample_text": case("sample", 64 if gpu else 1, 1024, steps=32 if gpu else 8, source_length=0),
        "sample_pairs": case("sample", 256 if gpu else 4, 128, steps=64 if gpu else 8, source_length=64),
    }


def train(case: Case, flags: list[str]) -> dict[str, float]:
    """The real `elf fit`, on random words, timed from one step's start to the next's: data, optimizer and EMA too."""
    from lightning.pytorch import Callback

    from elf_lightning.commands.arguments import read
    from elf_lightning.stages.job import Job
    from elf_lightning.stages.stage import Stage

    class Clock(Callback):
        def on_train_batch_start(self, *_: Any) -> None:
            starts.append(time.perf_counter())
            if len(starts) > case["warmup"] + case["repeats"]:
                raise TimeoutError  # timed enough, and no checkpoint is wanted

    starts: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        words = random.Random(0).choices(["the", "dog", "house", "red"], k=4 * case["rows"] * case["length"])
        Path(folder, "text.txt").write_text(" ".join(words))
        arguments = f"--config text --data.batch_size {case['rows']} --data.length {case['length']} --trainer.devices 1"
        arguments += " --trainer.max_epochs 999 --evaluation.num_samples 0 --model.schedule.warmup_steps 5000"
        paths = ["--data.train", f"{folder}/text.txt", "--data.cache_dir", folder]
        job = Job(**read("fit", [*arguments.split(), *paths, *flags]))
        stage = Stage(job.experiment(), Path(folder, "run"))
        try:
            stage.fit(extra=[Clock()])
        except TimeoutError:
            seconds = [end - start for start, end in zip(starts, starts[1:], strict=False)][case["warmup"] :]  # noqa: RUF007
    return {"seconds": statistics.median(seconds), "flops": case["rows"] * stage.model.flops_per_row}


def sample(case: Case, device: torch.device) -> dict[str, float]:
    """From noise to text. Pairs are encoded too, and sampled with source guidance."""
    from elf_lightning import Pipeline, Sampler
    from elf_lightning.data.layout import Layout
    from elf_lightning.families.elf import ELFFamily
    from elf_lightning.families.elf.cost import pass_flops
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
    flops = case["rows"] * ((sampler.passes() - 1) * denoise + decode + logits)
    return {"seconds": statistics.median(seconds[case["warmup"] :]), "flops": flops}


def measure(case: Case, flags: list[str]) -> dict[str, float]:
    from elf_lightning.training.cost import peak_flops, peak_memory

    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    result = train(case, flags) if case["kind"] == "train" else sample(case, device)
    return result | {"peak_memory_gb": peak_memory(device), "peak_flops": peak_flops(device, device.type == "cuda")}


def last_line(command: list[str]) -> dict[str, float]:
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
    options, flags = parser.parse_known_args()
    if options.case:
        print(json.dumps(measure(options.case, flags)))
        return
    device = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{device}, torch {torch.__version__}")
    for name in options.only:
        case = cases(gpu)[name]
        ours = last_line([sys.executable, __file__, "--case", json.dumps(case), *flags])
        line = (
            f"{name}, {case['rows']} rows: {ours['seconds']:.3g} s, "
            f"{case['rows'] * case['length'] / ours['seconds']:,.0f} positions/s, "
            f"{ours['flops'] / ours['seconds'] / ours['peak_flops']:.0%} of the peak of "
            f"{ours['peak_flops'] / 1e12:.3g} TFLOPS, {ours['peak_memory_gb']:.2f} GB"
        )
        if options.peer:
            peer = last_line([*shlex.split(options.peer), json.dumps(case)])
            line += (
                f"; the peer: {peer['seconds']:.3g} s, {peer['peak_memory_gb']:.2f} GB; so "
                f"{peer['seconds'] / ours['seconds']:.2f} times as fast in "
                f"{ours['peak_memory_gb'] / peer['peak_memory_gb']:.2f} of the memory"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
