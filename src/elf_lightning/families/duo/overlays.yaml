# Duo's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {steps: [8, 32, 128]}

pairs:
  sampler: {steps: 64, temperature: 0.0}

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4, control_tokens: 1}
  sampler: {steps: 64}
  distill: {rounds: [16, 8, 4], max_steps: 100}
  when:
    TextDataModule:
      evaluation:
        sweep: {steps: [8, 32]}
    PairDataModule:
      trainer: {max_steps: 800}
      sampler: {steps: 16, temperature: 0.5}

quickstart:
  model: {prompt_share: 0.3}
  sampler: {steps: 32, nucleus: 0.9}  # so short a run leaves some weight on wrong tokens
  evaluation:
    sweep: {steps: [8, 32], nucleus: [0.9, 1.0]}
  distill:
    sweep: {steps: [1, 3, 7]}  # with the tail: 2, 4 and 8 passes

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2, control_tokens: 1}
  sampler: {steps: 2, temperature: 1.0}
  evaluation:
    sweep: {steps: [2, 3]}
  distill:
    rounds: [2, 1]
    sweep: {steps: [1, 2]}
