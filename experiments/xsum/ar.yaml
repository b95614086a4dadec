# AR on XSum, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/ar, callbacks/ema_constant, callbacks/rouge]
data: {class_path: XSum}
model:
  schedule: {warmup_steps: 5000}
sampler: {beams: 1}
evaluation: {paper_system: AR, every_n_steps: 4000, premise: source}
