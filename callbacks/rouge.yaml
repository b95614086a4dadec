# The same, ranked by ROUGE-L.
extends: callbacks/bleu
evaluation: {quality: rougeL}
