# XSum, scored on the whole test set.
runs:
  elf_b: [fit --config xsum/elf_b, test]
  ar: [fit --config xsum/elf_b --config baselines/ar, test]
  mdlm: [fit --config xsum/elf_b --config baselines/mdlm, test]
  duo: [fit --config xsum/elf_b --config baselines/duo, test]
  e2d2: [fit --config xsum/elf_b --config baselines/e2d2, test]
