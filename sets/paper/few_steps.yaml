# One to 32 steps on OpenWebText: each family before and after its distillation.
runs:
  elf_b:
    - fit --config owt/elf_b
    - &few_steps "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16, 32]}'"
  elf_b+pd: distill --config distill/owt_elf_b --weights @elf_b
  mdlm: [fit --config owt/elf_b --config baselines/mdlm, *few_steps]
  mdlm+sdtt: distill --weights @mdlm
  duo: [fit --config owt/elf_b --config baselines/duo, *few_steps]
  duo+dcd: distill --weights @duo
  flm: [fit --config owt/elf_b --config baselines/flm, *few_steps]
  fmlm: distill --weights @flm
