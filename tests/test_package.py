import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.running import ROOT


def test_the_wheel_runs_in_an_empty_folder():
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True)
    (wheel,) = Path().glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "elf_lightning/py.typed" in names and all(name.startswith("elf_lightning") for name in names)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel], check=True
    )
    site = Path("site").resolve()
    Path("empty").mkdir()

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            command, cwd="empty", env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert str(site) in run(sys.executable, "-c", "from elf_lightning.settings.files import PRESETS; print(PRESETS)")
    out = run(site / "bin/elf", "fit", "--config", "quickstart", "--config", "smoke")
    assert "Valid share" in out and "→ Kate bought the" in out and "<gap:9>" in out
    assert (
        len(run(site / "bin/elf", "generate", "--weights", "runs/quickstart-smoke", "--num_samples", "2").splitlines())
        == 2
    )


@pytest.mark.parametrize(("status", "requeued"), [(138, True), (0, False), (1, False)])
def test_the_slurm_script_requeues_only_a_run_that_saved_and_stopped(status, requeued):
    stand_ins = {"srun": 'echo srun "$1" "$2"; shift 2; "$@"', "elf": f'echo elf "$@"; exit {status}'}
    for name, code in (stand_ins | {"scontrol": 'echo scontrol "$@"'}).items():
        Path(name).write_text(f"#!/bin/sh\n{code}\n")
        Path(name).chmod(0o755)
    slurm = {
        "SLURM_NNODES": "2",
        "SLURM_NTASKS_PER_NODE": "8",
        "SLURM_JOB_ID": "7",
        "SLURM_CPUS_PER_TASK": "3",
        "PATH": f"{Path.cwd()}:{os.environ['PATH']}",
    }
    done = subprocess.run(
        [ROOT / "scripts/slurm.sh", "fit", "--config", "a b"], env=slurm, capture_output=True, text=True
    )
    assert "elf fit --config a b --trainer.num_nodes 2 --trainer.devices 8" in done.stdout
    assert "--cpus-per-task=3" in done.stdout and not any(Path().glob(".elf*"))
    assert (done.returncode, "scontrol requeue 7" in done.stdout) == (status, requeued)
