# MDLM on OpenWebText, with ELF-B's blocks, rows and optimizer.
extends: [text, baselines/mdlm, callbacks/ema_constant, callbacks/gen_ppl]
data: {class_path: OpenWebText}
evaluation: {paper_system: MDLM}
