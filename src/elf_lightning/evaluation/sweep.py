"""The samplers that an evaluation runs."""

import math
from dataclasses import fields
from itertools import product
from typing import Any

from elf_lightning.core.sampling import BaseSampler
from elf_lightning.runtime.errors import require, require_at_least
from elf_lightning.settings.parser import Parser

#: Values for some of the sampler's settings, of which every combination runs; or a list of such grids.
Sweep = dict[str, Any] | list[dict[str, Any]]


def samplers(default: BaseSampler, sweep: Sweep) -> list[BaseSampler]:
    """The model's own sampler, then its variations, each once."""
    known = [field.name for field in fields(default)]
    grids = [
        {name: values if isinstance(values, list) else [values] for name, values in grid.items()}
        for grid in (sweep if isinstance(sweep, list) else [sweep])
    ]
    require_at_least(0, sweep_points=sum(math.prod(map(len, grid.values())) for grid in grids))
    variations = [default]
    for grid in grids:
        for name in grid:
            require(name in known, f"A sweep cannot vary '{name}'. The sampler has: {', '.join(known)}.")
        for values in product(*grid.values()):
            variations.append(
                Parser().parse(type(default), dict(zip(grid, values, strict=True)), "sweep", default).value
            )
    return list(dict.fromkeys(variations))
