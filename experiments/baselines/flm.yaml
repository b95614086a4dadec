# An overlay: a flow over one-hot tokens in ELF's place.
model: {class_path: FLM}
