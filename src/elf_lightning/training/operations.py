"""Counting the operations of training, from the calls that the loss makes.

Watching every call would slow each step and rule out compilation. So now and then some rows go through the loss once
more under a counter. Which rows those are follows from the step, so the count is the same on any hardware.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import Losses, total
from elf_lightning.data.order import rows_at
from elf_lightning.data.rows import Rows

#: The steps that one count stands for.
STEPS_PER_COUNT = 500
_MOST_POSITIONS = 16384


def counted_rows(batch_size: int, length: int) -> int:
    """A multiple of ten, which holds evenly spread shares exactly."""
    return 10 * max(1, min(batch_size, _MOST_POSITIONS // length) // 10)


def rows_to_count(rows: Rows, batch_size: int, seed: int, step: int, whole_steps: int = 0) -> Batch:
    """About the rows of that step, or as many as `whole_steps` hold."""
    count = whole_steps * batch_size or counted_rows(batch_size, rows.layout.length)
    index = np.resize(rows_at(step, len(rows), batch_size, seed), count)
    return rows.batch(index, step * batch_size + np.arange(count))


def count_flops(
    losses_of: Callable[[Batch], Losses], batch: Batch, has_cache: bool = False, positions_per_pass: int = 1024
) -> float:
    """The operations of a row's forward and backward pass. This leaves gradients behind, so pass it a copy's losses.

    It also works on the meta device, where the loss does. Filling a cache is not counted.
    """
    parts = batch.split(max(1, positions_per_pass // batch.tokens.shape[1]))
    with torch.no_grad():
        for part in parts if has_cache else ():
            losses_of(part)
    onednn = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    counter = FlopCounterMode(display=False, custom_mapping={onednn: _linear_flops} if onednn else None)
    # The counter sees neither into compiled code nor into the CPU's fused attention.
    with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH), counter:
        for part in parts:
            total(losses_of(part))[0].backward()
    return counter.get_total_flops() / len(batch)


def _linear_flops(x: torch.Size, weight: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x) * weight[0]
