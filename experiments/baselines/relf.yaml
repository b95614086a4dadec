# An overlay: ReLF, a flow over a fixed table of tokens, in ELF's place. See docs/relf.md.
model: {class_path: ReLF}
