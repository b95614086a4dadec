# ReLF's two rounds of reflow: elf distill --config distill/owt_relf --weights TEACHER
extends: owt/relf
distill:
  rounds: [32, 16]
  original_shares: [0.7, 0.55]
  pairs: 500000
  teacher_steps: 256
  max_steps: 4000
  warmup_steps: 200  # our guess
