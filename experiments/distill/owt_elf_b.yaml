# The paper's ELF-B+PD: elf distill --config distill/owt_elf_b --weights TEACHER
extends: owt/elf_b
distill:
  rounds: [16, 8, 4, 2, 1]
  teacher_steps: 64
  max_epochs: 1
  warmup_epochs: 0.1
  sweep:
    - {steps: [1, 2, 4, 8]}
    - {steps: [16, 32], gamma: [2.0], guidance: [2.0]}
