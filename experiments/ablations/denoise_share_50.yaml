# Half of the rows denoise, instead of 80%.
extends: owt/elf_b
model:
  objective: {denoise_share: 0.5}
