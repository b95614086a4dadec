# No self-conditioning. Guidance is learned from it, so the guidance scale then does nothing.
extends: owt/elf_b
model:
  network:
    inputs: {class_path: StateOnly}
  objective: {self_cond_share: 0.0}
