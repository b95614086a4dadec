# The paper's ELF-B on XSum. The batch is 512, as the released checkpoint's step count implies.
extends: [pairs, callbacks/ema_constant, callbacks/rouge]
data: {class_path: XSum}
model:
  network: {depth: 12, width: 768, heads: 12}
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: ELF-B, every_n_steps: 4000, premise: source}
