# A decoder of its own, trained first. The denoiser then trains alone.
extends: owt/elf_b
model:
  network:
    decoder: {class_path: SeparateDecoder}
  objective: {denoise_share: 1.0}
first_stage:
  model:
    objective: {class_path: DecoderObjective}
    optimizer: {class_path: AdamW, lr: 3.0e-4}
    schedule: {decay_share: 1.0, decay: cosine}
  trainer: {max_epochs: 3}
