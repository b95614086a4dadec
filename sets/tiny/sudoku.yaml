# ELF-CE, MDLM and AR on 6 × 6 Sudoku, each for the same operations.
flags: --model.schedule.max_operations 5e12 --evaluation.every_n_steps null --evaluation.num_samples 500
runs:
  elf_ce: fit --config sudoku --config laptop
  mdlm: fit --config sudoku --config baselines/mdlm --config tiny
  ar: fit --config sudoku --config baselines/ar --config tiny
