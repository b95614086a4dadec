# AR's own part of each shared experiment. It applies right after that experiment's file.
text:
  evaluation:
    sweep: {temperature: [0.8, 0.9, 1.0]}

pairs:
  sampler: {temperature: 0.0, beams: 4}

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4}
  when:
    PairDataModule:
      model:
        network: {neighbours: 2, restart_positions: true}
      trainer: {max_steps: 560}
      evaluation:
        sweep: {beams: [1, 4]}
    SudokuDataModule:
      model:
        network: {depth: 4, width: 96}
        schedule: {max_operations: 5.0e+12}  # as much as `laptop` has
      data: {batch_size: 32}
      trainer: {max_steps: 5000}

quickstart:
  trainer: {max_steps: 240}  # by then it has learned the grammar
  evaluation:
    sweep: {temperature: [0.8, 1.0]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2}
  sampler: {temperature: 1.0, beams: 1}
  evaluation:
    sweep: {temperature: [1.0, 1.5]}
