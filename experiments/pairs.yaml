# ELF-B on your own pairs: elf fit --config pairs --data.train FILE --data.validation FILE
extends: callbacks/bleu
family_part: pairs
data: {class_path: PairDataModule}
trainer: {max_epochs: 100}
evaluation: {quality: auto}  # BLEU, or exact match with an `answer`
