# ReLF's own part of each shared experiment. It applies right after that experiment's file.
text:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {guidance: [1.0, 1.4, 2.0, 3.0]}

pairs:
  sampler: {steps: 32}

tiny:
  model:
    network: {depth: 3, width: 192, heads: 4, dropout: 0.0}
  sampler: {steps: 32}
  distill: {rounds: [4], pairs: 2400, teacher_steps: 16}

quickstart:
  model: {prompt_share: 0.3}
  evaluation:
    sweep: {steps: [1, 2, 4, 8]}
  distill:
    sweep: {steps: [1, 2, 4, 8]}

smoke:
  model:
    network: {depth: 1, width: 32, heads: 2, dropout: 0.1}
  sampler: {steps: 2}
  evaluation:
    sweep: {steps: [2, 3]}
  distill:
    rounds: [2]
    pairs: 5
    teacher_steps: 2
    sweep: {steps: [1, 2]}
