# MMD post-training of any ELF, then its second stage: elf distill --config distill/mmd --weights TEACHER
# The length and the rate are the published ones, unless the teacher's experiment has its own for distillation.
data: {batch_size: 80}  # 64 generated rows and 16 decode rows
distill: {class_path: MMD, max_epochs: null, guidance: 3.0}
when:
  PairDataModule:  # as published for TinyGSM
    data: {batch_size: 160}
    distill:
      first_pass_share: 0.0
      most_passes: 4
      training_guidance: 1.0
      ird_passes: 32
      guidance: 1.0
      fresh_noise: true
