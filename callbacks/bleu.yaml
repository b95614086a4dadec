# BLEU and ROUGE against the references, ranked by BLEU.
evaluation: {quality: bleu, judge: null, sweep: null}
