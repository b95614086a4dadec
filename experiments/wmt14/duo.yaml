# Duo on WMT14 German to English, with ELF-B's blocks, rows and optimizer, and the paper's sampler.
extends: [pairs, baselines/duo, callbacks/ema_constant]
data: {class_path: WMT14}
model:
  schedule: {warmup_steps: 5000}
sampler: {steps: 1000, temperature: 1.0}
evaluation: {paper_system: Duo}
