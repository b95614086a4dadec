"""Keeping torch's CPU threads from spinning while another program needs the cores.

By default an OpenMP thread that waits for the others spins for milliseconds. Beside any other busy process that makes a
step many times slower, since the thread that it waits for cannot run.
"""

import os
import sys
import threading


def spin_briefly() -> None:
    """Call it where a job starts. A user's own choice stands, and child processes inherit the setting."""
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
        return
    os.environ["GOMP_SPINCOUNT"] = "1000"
    if "torch" in sys.modules and sys.platform == "linux" and (helpers := sys.modules["torch"].get_num_threads() - 1):
        # Too late for the variable. But OpenMP also stops spinning once it has more threads than cores, idle or not.
        for _ in range((len(os.sched_getaffinity(0)) - 1) // helpers):
            threading.Thread(target=_hold_idle_threads, daemon=True).start()


def _hold_idle_threads() -> None:
    sys.modules["torch"].zeros(2**20)  # large enough to start this thread's own team
    threading.Event().wait()
