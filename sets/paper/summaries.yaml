# XSum, scored on the whole test set.
runs:
  elf_b: [fit --config xsum/elf_b, test]
  ar: [fit --config xsum/ar, test]
  mdlm: [fit --config xsum/mdlm, test]
  duo: [fit --config xsum/duo, test]
  e2d2: [fit --config xsum/e2d2, test]
