# Gen. PPL against entropy on OpenWebText: ELF's three sizes over guidance, and the baselines over their own settings.
runs:
  elf_b: fit --config owt/elf_b
  elf_m: fit --config owt/elf_m
  elf_l: fit --config owt/elf_l
  ar: fit --config owt/ar
  mdlm: fit --config owt/mdlm
  duo: fit --config owt/duo
  flm: fit --config owt/flm
