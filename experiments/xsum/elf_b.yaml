# The paper's ELF-B on XSum. The batch is 512, as the released checkpoint's step count implies.
extends: [pairs, callbacks/ema_constant, callbacks/rouge]
data:
  lossless: false
  paper_outputs: true
  train: EdinburghNLP/xsum:default@7d4d486c2f8ef850b1a11aead99b894ff3dd7da9
  validation: ${data.train}
  test: ${data.train}
  source_column: document
  target_column: summary
  length: 1088
  source_length: 1024
model:
  network: {depth: 12, width: 768, heads: 12}
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: ELF-B, every_n_steps: 4000}
