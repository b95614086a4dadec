# MDLM's own part of each shared experiment. It applies right after that experiment's file.
text:
  evaluation:
    sweep: {steps: [8, 32, 128]}

pairs:
  model: {weighting: even}
  sampler: {rule: confidence, block_size: 4}
  distill:
    sweep: {steps: [1, 2, 4, 8, 16, 32], rule: [ancestral], block_size: [0]}

sudoku:
  sampler: {block_size: 0}  # the surest cell first, wherever it lies

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4}
  distill: {rounds: [8, 4, 2], max_steps: 100}
  when:
    PairDataModule:
      model:
        network: {neighbours: 2, restart_positions: true}
      trainer: {max_steps: 1600}
    SudokuDataModule:
      model:
        network: {depth: 4, width: 96}
        schedule: {max_operations: 5.0e+12}  # as much as `laptop` has
      data: {batch_size: 32}
      trainer: {max_steps: 5000}
      evaluation:
        sweep: {steps: [1, 4, 16]}

quickstart:
  evaluation:
    sweep: {steps: [8, 32]}
  distill:
    sweep: {steps: [1, 2, 4, 8]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2}
  sampler: {rule: ancestral, block_size: 0, steps: 2}
  evaluation:
    sweep: {steps: [2, 3]}
  distill:
    rounds: [2, 1]
    sweep: {steps: [1, 2]}
