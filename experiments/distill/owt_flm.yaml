# FMLM as published: elf distill --config distill/owt_flm --weights TEACHER
extends: owt/flm
data: {batch_size: 512}
model:
  optimizer: {class_path: AdamW, beta2: 0.95}
ema: {decay: 0.9999, warmup: true}
distill:
  max_epochs: null
  max_steps: 100000
  lr: 0.0003
  warmup_steps: 2500
  gamma: 1.0
