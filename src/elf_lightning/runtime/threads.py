"""Keeping torch's CPU threads from spinning while another program needs the cores.

By default an OpenMP thread that waits for the others spins for milliseconds. Beside any other busy process that makes a
step many times slower, since the thread that it waits for cannot run.
"""

import os
import sys
import threading


def spin_briefly() -> None:
    """Unless the user has chosen otherwise. Processes that this one starts inherit the setting."""
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
        return
    os.environ["GOMP_SPINCOUNT"] = "1000"
    if "torch" in sys.modules and sys.platform == "linux":
        # Too late for the variable. But OpenMP also stops spinning once it has more threads than cores, idle or not.
        threading.Thread(target=_hold_idle_threads, daemon=True).start()


def _hold_idle_threads() -> None:
    import torch

    torch.zeros(2**20)  # large enough to start this thread's own team
    threading.Event().wait()
