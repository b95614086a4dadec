# Gen. PPL and entropy, by the paper's protocol.
evaluation: {quality: gen_ppl, judge: openai-community/gpt2-large, num_samples: 1000}
