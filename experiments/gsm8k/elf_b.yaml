# The ELF-B baseline of ELF-REG (arXiv:2609.29102) on GSM8K. docs/tasks.md says where it differs from theirs.
extends: [instructions, callbacks/ema_constant]
family_part: gsm8k
data: {class_path: GSM8K}
model:
  network: {depth: 12, width: 768, heads: 12}
trainer: {max_epochs: 18}
evaluation: {answer: number}
