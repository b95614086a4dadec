# Gives any ELF the direction that sampler.repetition_guidance needs: elf distill --config distill/repetition --weights MODEL
distill: {class_path: RepetitionDirection, max_epochs: null}
