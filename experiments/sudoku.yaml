# Generated puzzles, 9 × 9 unless --data.size says 4 or 6. It needs no data: elf fit --config sudoku --config laptop
extends: callbacks/bleu
family_part: [pairs, sudoku]
data: {class_path: SudokuDataModule}
trainer: {max_epochs: 100}
evaluation: {quality: exact_match}
