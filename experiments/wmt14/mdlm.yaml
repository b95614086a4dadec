# MDLM on WMT14 German to English, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/mdlm, callbacks/ema_constant]
data: {class_path: WMT14}
model:
  schedule: {warmup_steps: 5000}
sampler: {block_size: 32, steps: 32}
evaluation: {paper_system: MDLM}
