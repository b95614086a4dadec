# WMT14's German to English, scored on the whole test set.
runs:
  elf_b: [fit --config wmt14/elf_b, test]
  ar: [fit --config wmt14/ar, test]
  mdlm: [fit --config wmt14/mdlm, test]
  duo: [fit --config wmt14/duo, test]
  e2d2: [fit --config wmt14/e2d2, test]
