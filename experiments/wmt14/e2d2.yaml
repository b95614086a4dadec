# E2D2 on WMT14 German to English, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/e2d2, callbacks/ema_constant]
data: {class_path: WMT14}
model:
  network: {decoder_depth: 2}
  block_size: 4
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: E2D2}
