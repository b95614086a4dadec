from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters

from elf_lightning.layers import graphs


@pytest.fixture
def compiles(monkeypatch):
    """The compiler's counters, and how often graphs ran. It traces them, and runs them as they are."""

    def backend(graph, _):
        def run(*inputs):
            counters["stats"]["graph_runs"] += 1
            return graph(*inputs)

        return run

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch._dynamo.reset(), counters.clear(), graphs.compiled.cache_clear()
    yield counters
    graphs.compiled.cache_clear()
