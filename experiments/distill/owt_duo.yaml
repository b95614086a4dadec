# Duo+DCD as published: elf distill --config distill/owt_duo --weights TEACHER
extends: owt/duo
data: {batch_size: 128}
model:
  optimizer: {class_path: AdamW, beta2: 0.999}
ema: {decay: 0.999, warmup: true}
distill:
  rounds: [512, 256, 128, 64, 32]
  max_steps: 10000
  lr: 0.00006
  warmup_steps: 500
