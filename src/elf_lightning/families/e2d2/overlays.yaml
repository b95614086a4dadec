# E2D2's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.15}
  evaluation:
    sweep: {steps: [1, 2, 4]}

pairs:
  sampler: {rule: confidence}

tiny:
  model:
    network: {depth: 3, decoder_depth: 1, width: 192, heads: 4}
  when:
    PairDataModule:
      trainer: {max_steps: 1200}

quickstart:
  trainer: {max_steps: 400}
  model: {prompt_share: 0.15}
  evaluation:
    sweep: {steps: [1, 2, 4]}

smoke:
  model:
    network: {depth: 2, decoder_depth: 1, width: 32, heads: 2}
  sampler: {rule: ancestral, steps: 2}
  evaluation:
    sweep: {steps: [1, 2]}
