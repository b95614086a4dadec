# ELF-B on your own pairs: elf fit --config pairs --data.train FILE --data.validation FILE
extends: callbacks/bleu
data: {class_path: PairDataModule}
model:
  objective: {decode_noise_scale: 1.0}
trainer: {max_epochs: 100}
sampler: {steps: 64, gamma: 0.0, guidance: 1.0, source_guidance: 2.0}
