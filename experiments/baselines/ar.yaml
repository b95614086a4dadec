# An overlay: an autoregressive transformer in ELF's place.
model: {class_path: AR}
