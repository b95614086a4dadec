# Alpaca's columns, chat messages, or any table with --data.template: elf fit --config instructions --data.train FILE
extends: callbacks/bleu
family_part: [pairs, instructions]
data: {class_path: InstructionDataModule}
trainer: {max_epochs: 100}
evaluation: {quality: auto}  # BLEU, or exact match with an `answer`
