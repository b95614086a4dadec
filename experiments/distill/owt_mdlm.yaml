# MDLM+SDTT as published: elf distill --config distill/owt_mdlm --weights TEACHER
extends: owt/mdlm
data: {batch_size: 128}
model:
  optimizer: {class_path: AdamW, beta2: 0.999}
ema: {decay: 0.9999, warmup: true}
distill:
  rounds: [512, 256, 128, 64, 32, 16, 8]
  max_steps: 10000
  lr: 0.0003
  warmup_steps: 2500
