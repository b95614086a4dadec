# An overlay: ELF-CE, our variant that predicts tokens at every pass, in ELF's place. See docs/elf_ce.md.
model: {class_path: ELFCE}
