# ELF-B on your own text: elf fit --config text --data.train FILE
data: {class_path: TextDataModule}
trainer: {max_epochs: 5}
evaluation:
  sweep: {guidance: [0.5, 1.0, 1.5, 2.0, 3.0]}
distill: {gamma: 1.5, guidance: 2.5}
