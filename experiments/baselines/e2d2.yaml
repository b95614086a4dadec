# An overlay: block diffusion with an encoder and a decoder, in ELF's place.
model: {class_path: E2D2}
