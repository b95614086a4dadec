# `paper/frontier` with the methods that came after the paper, all under its protocol.
runs:
  elf_b: fit --config owt/elf_b
  elf_b+mmd: distill --config distill/mmd --weights @elf_b
  elf_m: fit --config owt/elf_m
  elf_l: fit --config owt/elf_l
  ar: fit --config owt/ar
  mdlm: fit --config owt/mdlm
  duo: fit --config owt/duo
  flm: fit --config owt/flm
  relf: fit --config owt/relf --evaluation.num_samples 1000 --data.paper_outputs true
