# The paper's ELF-B on OpenWebText.
extends: [text, callbacks/ema_constant, callbacks/frontier]
data: {class_path: OpenWebText}
model:
  network: {depth: 12, width: 768, heads: 12}
  prompt_share: 0.0
evaluation: {paper_system: ELF-B}
