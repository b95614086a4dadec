# MDLM on XSum, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/mdlm, callbacks/ema_constant, callbacks/rouge]
data: {class_path: XSum}
model:
  schedule: {warmup_steps: 5000}
sampler: {block_size: 32, steps: 32}
evaluation: {paper_system: MDLM, every_n_steps: 4000, premise: source}
