# The paper's ELF-B on OpenWebText.
extends: [text, callbacks/ema_constant, callbacks/frontier]
data:
  lossless: false
  paper_outputs: true
  train: Skylion007/openwebtext:plain_text@79d93d786212f7344586290adb811d4ae6a1762c
  hold_out: 100000
model:
  network: {depth: 12, width: 768, heads: 12}
evaluation: {paper_system: ELF-B}
