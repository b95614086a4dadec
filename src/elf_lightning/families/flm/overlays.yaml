# FLM's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {steps: [8, 32, 128]}

pairs:
  sampler: {steps: 64}

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4, control_tokens: 1}
  sampler: {steps: 32}
  distill: {max_steps: 300, steps: 4}
  when:
    TextDataModule:
      evaluation:
        sweep: {steps: [8, 32]}
    PairDataModule:
      trainer: {max_steps: 640}
      sampler: {steps: 16, rule: jump, gamma: 1.0}

quickstart:
  model: {prompt_share: 0.3}
  sampler: {steps: 16, rule: jump, gamma: 1.0}  # renewing the noise mends more errors than Euler steps do
  evaluation:
    sweep:
      - {steps: [8]}
      - {steps: [32], rule: [euler], gamma: [0.0]}
  distill:
    sweep: {steps: [1, 2, 4, 8]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2, control_tokens: 1}
  sampler: {steps: 2}
  evaluation:
    sweep: {steps: [2, 3]}
  distill:
    steps: 2
    sweep: {steps: [1, 2]}
