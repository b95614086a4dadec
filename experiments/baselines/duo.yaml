# An overlay: uniform-state diffusion in ELF's place.
model: {class_path: Duo}
