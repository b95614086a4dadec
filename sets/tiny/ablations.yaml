# Ablations at the quickstart's scale.
seeds: [0, 1, 2]
flags: "--evaluation.judge null --evaluation.sweep '{steps: [2, 4, 8]}'"
runs:
  default: fit --config quickstart
  bottleneck_32: fit --config ablations/bottleneck_32 --config quickstart
  embedding_gaussian: fit --config ablations/embedding_gaussian --config quickstart
  embedding_t5_table: fit --config ablations/embedding_t5_table --config quickstart
  no_self_conditioning: fit --config ablations/no_self_conditioning --config quickstart
  adaln_zero: fit --config ablations/adaln_zero --config quickstart
  denoise_share_50: fit --config ablations/denoise_share_50 --config quickstart
  adamw: fit --config ablations/adamw --config quickstart
