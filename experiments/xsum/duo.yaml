# Duo on XSum, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/duo, callbacks/ema_constant, callbacks/rouge]
data: {class_path: XSum}
model:
  schedule: {warmup_steps: 5000}
sampler: {steps: 1000, temperature: 1.0}
evaluation: {paper_system: Duo, every_n_steps: 4000, premise: source}
