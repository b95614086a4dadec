"""`elf` on two ranks that are forked from this process, which spares them the seconds of importing."""

import multiprocessing
import os
from functools import partial

from lightning.pytorch.utilities import rank_zero_only
from torch import distributed

from tests.running import elf, free_port


def leave_process_group():
    """An earlier test may have left one behind. A fork would inherit it without its threads, and hang."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


def forked(work, ranks):
    """Call `work` with a port and each rank's number, in a process of its own."""
    leave_process_group()
    context, port = multiprocessing.get_context("fork"), free_port()
    processes = [context.Process(target=work, args=(port, number)) for number in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(400)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * ranks


def on_two_ranks(*arguments):
    """As if torchrun had started them."""
    forked(partial(_rank, [*arguments, "--trainer.devices", 2]), 2)


def _rank(arguments, port, number):
    variables = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "test"}
    os.environ.update({name: str(value) for name, value in variables.items()})
    rank_zero_only.rank = number  # Lightning reads it when it is imported
    elf(*arguments)
