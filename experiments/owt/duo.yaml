# Duo on OpenWebText, with ELF-B's blocks, rows and optimizer.
extends: [text, baselines/duo, callbacks/ema_constant, callbacks/gen_ppl]
data: {class_path: OpenWebText}
model: {prompt_share: 0.0}
evaluation: {paper_system: Duo}
