# ELF-B on your own text: elf fit --config text --data.train FILE
data: {class_path: TextDataModule}
trainer: {max_epochs: 5}
