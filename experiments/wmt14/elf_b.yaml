# The paper's ELF-B on WMT14 German to English.
extends: [pairs, callbacks/ema_constant]
data: {class_path: WMT14}
model:
  network: {depth: 12, width: 768, heads: 12}
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: ELF-B}
