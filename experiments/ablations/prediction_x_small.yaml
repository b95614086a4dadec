# The setting of the paper's prediction study: a separate decoder, adaLN-Zero, the ODE, and no narrowing.
extends: [ablations/separate_decoder, ablations/adaln_zero]
model:
  network: {bottleneck: 512}
sampler: {gamma: 0.0}
evaluation:
  sweep: {steps: [64], guidance: [0.5, 1.0, 1.5, 2.0, 3.0]}
