# The paper's ELF-B on WMT14 German to English.
extends: [pairs, callbacks/ema_constant]
data:
  lossless: false
  paper_outputs: true
  train: wmt/wmt14:de-en@b199e406369ec1b7634206d3ded5ba45de2fe696
  validation: ${data.train}
  test: ${data.train}
  source_column: translation.de
  target_column: translation.en
  length: 128
  source_length: 64
model:
  network: {depth: 12, width: 768, heads: 12}
  schedule: {warmup_steps: 5000}
evaluation: {paper_system: ELF-B}
