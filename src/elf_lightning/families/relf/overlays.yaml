# ReLF's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {guidance: [1.0, 1.4, 2.0, 3.0]}

pairs:
  sampler: {steps: 32}

sudoku:
  model: {table_jitter: 2.0}  # all digits have the same neighbours

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4, dropout: 0.0, absolute_positions: true}
  sampler: {steps: 32}
  distill: {rounds: [4], pairs: 2400, teacher_steps: 16}
  when:
    PairDataModule:
      model:
        network: {neighbours: 2, restart_positions: true}
      trainer: {max_steps: 640}
      sampler: {steps: 16}
    Muon:
      model:
        optimizer: {lr: 0.015, adam_lr: 0.01}

quickstart:
  model:
    network: {width: 128}
    prompt_share: 0.3
    table_jitter: 2.0  # the words of one slot all have the same neighbours
  data: {batch_size: 48}
  trainer: {max_steps: 1300}
  sampler: {steps: 16}
  evaluation:
    sweep: {steps: [1, 2, 4, 8]}
  distill:
    sweep: {steps: [1, 2, 4, 8]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2, dropout: 0.1, absolute_positions: true}
  sampler: {steps: 2}
  evaluation:
    sweep: {steps: [2, 3]}
  distill:
    rounds: [2]
    pairs: 5
    teacher_steps: 2
    sweep: {steps: [1, 2]}
