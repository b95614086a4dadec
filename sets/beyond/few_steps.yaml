# `paper/few_steps` with the methods that came after the paper, all under its protocol.
runs:
  elf_b:
    - fit --config owt/elf_b
    - &few_steps "validate --evaluation.sweep '{steps: [1, 2, 4, 8, 16, 32]}'"
  elf_b+pd: distill --config distill/owt_elf_b --weights @elf_b
  elf_b+mmd: distill --config distill/mmd --weights @elf_b
  mdlm: [fit --config owt/mdlm, *few_steps]
  mdlm+sdtt: distill --config distill/owt_mdlm --weights @mdlm
  duo: [fit --config owt/duo, *few_steps]
  duo+dcd: distill --config distill/owt_duo --weights @duo
  flm: [fit --config owt/flm, *few_steps]
  fmlm: distill --config distill/owt_flm --weights @flm
  relf: [fit --config owt/relf --evaluation.num_samples 1000 --data.paper_outputs true, *few_steps]
  relf+reflow: distill --config distill/owt_relf --weights @relf --evaluation.num_samples 1000 --data.paper_outputs true
