"""The samplers that an evaluation runs."""

from dataclasses import fields, replace
from itertools import product
from typing import Any

from elf_lightning.errors import ElfError, require
from elf_lightning.flow import Sampler

#: Values for some of the sampler's settings, of which every combination runs; or a list of such grids.
Sweep = dict[str, Any] | list[dict[str, Any]]
SETTINGS = [field.name for field in fields(Sampler)]


def samplers(own: Sampler, sweep: Sweep) -> list[Sampler]:
    """The model's own sampler, then its variations, each once."""
    found = [own]
    for grid in sweep if isinstance(sweep, list) else [sweep]:
        for name in grid:
            require(name in SETTINGS, f"A sweep cannot vary '{name}'. The sampler has: {', '.join(SETTINGS)}.")
        for values in product(*(v if isinstance(v, list) else [v] for v in grid.values())):
            try:
                found.append(replace(own, **dict(zip(grid, values, strict=True))))
            except TypeError as error:
                raise ElfError(f"The sweep {grid} has a value that is not a number.") from error
    return list(dict.fromkeys(found))
