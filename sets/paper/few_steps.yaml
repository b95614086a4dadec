# One to 32 steps on OpenWebText: each family before and after its distillation.
runs:
  elf_b:
    - fit --config owt/elf_b
    - &few_steps "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16, 32]}'"
  elf_b+pd: distill --config distill/owt_elf_b --weights @elf_b
  mdlm: [fit --config owt/mdlm, *few_steps]
  mdlm+sdtt: distill --config distill/owt_mdlm --weights @mdlm
  duo: [fit --config owt/duo, *few_steps]
  duo+dcd: distill --config distill/owt_duo --weights @duo
  flm: [fit --config owt/flm, *few_steps]
  fmlm: distill --config distill/owt_flm --weights @flm
