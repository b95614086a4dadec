# E2D2 on XSum, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/e2d2, callbacks/ema_constant, callbacks/rouge]
data: {class_path: XSum}
model:
  network: {decoder_depth: 3}
  block_size: 8
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: E2D2, every_n_steps: 4000, premise: source}
