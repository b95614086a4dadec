# AR on OpenWebText, with ELF-B's blocks, rows and optimizer.
extends: [text, baselines/ar, callbacks/ema_constant, callbacks/gen_ppl]
data: {class_path: OpenWebText}
evaluation: {paper_system: AR}
