# An overlay: masked diffusion in ELF's place.
model: {class_path: MDLM}
