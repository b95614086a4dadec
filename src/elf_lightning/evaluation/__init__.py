"""The judge, BLEU and ROUGE, frontiers and their plots."""
