# Generated puzzles, 9 × 9 unless --data.size says 4 or 6. It needs no data: elf fit --config sudoku --config laptop
extends: pairs
family_part: sudoku
data: {class_path: Sudoku}
evaluation: {quality: exact_match}
