"""Sudoku puzzles from a seed. A grid is its digits row by row, with 0 for a blank."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import eq
from typing import Any

from elf_lightning.data.reading.sources import Example, Source

#: By the grid's side, the rows and the columns of a box.
BOXES = {4: (2, 2), 6: (2, 3), 9: (3, 3)}
#: A solution's hash picks one of these, so no seed can bring a test solution into training.
_SPLITS = ("test", "validation", *["train"] * 8)
Grid = list[int]


@cache
def _peers(size: int) -> list[list[int]]:
    """For each cell, the others in its row, its column and its box."""
    height, width = BOXES[size]
    units = [(row, column, (row // height, column // width)) for row in range(size) for column in range(size)]
    return [[cell for cell, other in enumerate(units) if other != unit and any(map(eq, unit, other))] for unit in units]


def _candidates(grid: Grid, size: int, cell: int) -> list[int]:
    taken = {grid[peer] for peer in _peers(size)[cell]}
    return [digit for digit in range(1, size + 1) if digit not in taken]


def _with(grid: Grid, cell: int, digit: int) -> Grid:
    return [*grid[:cell], digit, *grid[cell + 1 :]]


def _shuffled(items: Iterable[int], rng: random.Random) -> list[int]:
    """Python promises only `random()` to stay the same in every release."""
    return sorted(items, key=lambda _: rng.random())


def _solve(grid: Grid, size: int, rng: random.Random) -> Grid | None:
    """A random one of the grid's solutions. The cell with the fewest candidates is tried first."""
    fewest: tuple[int, list[int]] | None = None
    for cell in (cell for cell, digit in enumerate(grid) if not digit):
        digits = _candidates(grid, size, cell)
        if fewest is None or len(digits) < len(fewest[1]):
            fewest = cell, digits
        if len(digits) < 2:
            break
    if fewest is None:
        return grid
    attempts = (_solve(_with(grid, fewest[0], digit), size, rng) for digit in _shuffled(fewest[1], rng))
    return next(filter(None, attempts), None)


def _with_blanks(solution: Grid, size: int, blanks: int, rng: random.Random) -> Grid:
    """Clears cells in random order, each only if no other digit there leads to a solution."""
    puzzle = solution
    for cell in _shuffled(range(size * size), rng):
        others = (digit for digit in _candidates(puzzle, size, cell) if digit != solution[cell])
        if puzzle.count(0) < blanks and not any(_solve(_with(puzzle, cell, digit), size, rng) for digit in others):
            puzzle = _with(puzzle, cell, 0)
    return puzzle


def _rearranged(grids: list[Grid], size: int, rng: random.Random) -> list[str]:
    """With the digits renamed, and the rows and columns in another order that keeps the boxes."""
    rows, columns = (
        [band * side + line for band in _shuffled(range(size // side), rng) for line in _shuffled(range(side), rng)]
        for side in BOXES[size]
    )
    names = [0, *_shuffled(range(1, size + 1), rng)]
    return ["".join(str(names[grid[row * size + column]]) for row in rows for column in columns) for grid in grids]


@dataclass
class Puzzles(Source):
    """`count` puzzles of one split, each with one solution and at most `blanks` blanks."""

    size: int
    blanks: int
    seed: int
    split: str
    count: int
    name: str = "puzzles"

    def fingerprint(self) -> Any:
        return ["sudoku", self.size, self.blanks, self.seed, self.split, self.count]

    def examples(self) -> Iterator[Example]:
        return islice(self._endless(), self.count)

    def _endless(self) -> Iterator[Example]:
        rng, size = random.Random(f"{self.seed} {self.split}"), self.size
        while solved := _solve([0] * size**2, size, rng):
            grids = [_with_blanks(solved, size, self.blanks, rng), solved]
            for _ in _SPLITS:  # rearranging is far cheaper than solving, and gives a held-out split about one puzzle
                puzzle, solution = _rearranged(grids, size, rng)
                if _SPLITS[int(hashlib.sha256(solution.encode()).hexdigest(), 16) % len(_SPLITS)] == self.split:
                    yield Example(puzzle, solution)
