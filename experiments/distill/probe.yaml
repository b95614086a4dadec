# Gives any ELF the probe that sampler.probe_guidance needs: elf distill --config distill/probe --weights MODEL
data: {batch_size: 96}
distill: {class_path: Probe, max_epochs: null}
