# ELF-B on your own text: elf fit --config text --data.train FILE
family_part: text
data: {class_path: TextDataModule}
trainer: {max_epochs: 5}
