# ELF-B on your own pairs: elf fit --config pairs --data.train FILE --data.validation FILE
extends: callbacks/bleu
data: {class_path: PairDataModule}
trainer: {max_epochs: 100}
