"""The generated puzzles, checked by a solver that shares no code with their maker."""

from itertools import islice

import pytest

from elf_lightning import ElfError, SudokuDataModule, load_experiment
from elf_lightning.data.reading.sudoku import Puzzles
from elf_lightning.tokenizer import T5_SMALL, Tokenizer


def solutions(grid, size):
    height, width = {4: (2, 2), 6: (2, 3), 9: (3, 3)}[size]
    if (blank := grid.find("0")) < 0:
        lines = [*(grid[i : i + size] for i in range(0, size**2, size)), *(grid[i::size] for i in range(size))]
        corners = [(top, left) for top in range(0, size, height) for left in range(0, size, width)]
        boxes = ["".join(line[left : left + width] for line in lines[top : top + height]) for top, left in corners]
        yield from [grid] * all(len(set(unit)) == size for unit in lines + boxes)
        return
    row, column = divmod(blank, size)
    top, left = row - row % height, column - column % width
    box = "".join(grid[line * size + left :][:width] for line in range(top, top + height))
    for digit in set("123456789"[:size]) - {*grid[row * size :][:size], *grid[column::size], *box}:
        yield from solutions(grid.replace("0", digit, 1), size)


@pytest.mark.parametrize(("size", "blanks"), [(4, 10), (6, 20), (9, 47)])
def test_each_puzzle_has_one_solution_and_each_digit_one_token(size, blanks):
    data = SudokuDataModule(size, hold_out=6)
    rows = data.rows("test")
    assert len(rows) == 6 and data.layout.length == 2 * size**2 + 2
    for i, (puzzle, solution) in enumerate(rows.texts()):
        assert list(islice(solutions(puzzle, size), 2)) == [solution] and puzzle.count("0") == blanks
        assert data.tokenizer.decode([token] for side in rows[i] for token in side[:-1]) == list(puzzle + solution)


def test_no_seed_brings_a_held_out_solution_into_training():
    def solved(split, seed, count):
        return {example.target for example in Puzzles(4, 16, seed, split, count).examples()}

    train, validation, test = solved("train", 0, 1500), solved("validation", 1, 100), solved("test", 2, 100)
    assert not (train & test or train & validation or test & validation) and len(train | validation | test) > 280
    assert solved("test", 0, 5) == solved("test", 0, 5) != solved("test", 1, 5)


def test_what_cannot_work_is_refused():
    for settings, cause in ({"size": 5}, "4, 6 or 9"), ({"length": 128}, "82 positions"), ({"blanks": 82}, "blanks"):
        with pytest.raises(ElfError, match=cause):
            SudokuDataModule(**settings)
    with pytest.raises(ElfError, match="one token for each digit"):
        SudokuDataModule().use_tokenizer(Tokenizer.load(T5_SMALL))


@pytest.mark.parametrize("task", ["sudoku", "instructions", "gsm8k/elf_b"])
def test_digits_may_repeat_in_any_order_of_the_configs(task):
    for configs in (task, "laptop"), ("laptop", task), ("pairs", "laptop", task):
        sampler = load_experiment(*configs).settings["sampler"]
        assert sampler["repeat_penalty"] == sampler["nearby_penalty"] == 0
