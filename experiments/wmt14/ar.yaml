# AR on WMT14 German to English, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/ar, callbacks/ema_constant]
data: {class_path: WMT14}
model:
  schedule: {warmup_steps: 5000}
sampler: {beams: 1}
evaluation: {paper_system: AR}
