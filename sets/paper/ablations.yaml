# The paper's ablations on OpenWebText, each at the full length of ELF-B's run unless a flag shortens it.
runs:
  default: fit --config owt/elf_b
  adaln_zero: fit --config ablations/adaln_zero
  adamw: fit --config ablations/adamw
  bottleneck_32: fit --config ablations/bottleneck_32
  bottleneck_512: fit --config ablations/bottleneck_512
  denoise_share_20: fit --config ablations/denoise_share_20
  denoise_share_50: fit --config ablations/denoise_share_50
  embedding_gaussian: fit --config ablations/embedding_gaussian
  embedding_learned: fit --config ablations/embedding_learned
  embedding_t5_table: fit --config ablations/embedding_t5_table
  no_self_conditioning: fit --config ablations/no_self_conditioning
  prediction_eps_base: fit --config ablations/prediction_eps_base
  prediction_eps_large: fit --config ablations/prediction_eps_large
  prediction_eps_small: fit --config ablations/prediction_eps_small
  prediction_v_base: fit --config ablations/prediction_v_base
  prediction_v_large: fit --config ablations/prediction_v_large
  prediction_v_small: fit --config ablations/prediction_v_small
  prediction_x_base: fit --config ablations/prediction_x_base
  prediction_x_large: fit --config ablations/prediction_x_large
  prediction_x_small: fit --config ablations/prediction_x_small
  separate_decoder: fit --config ablations/separate_decoder
  embedding_corpus_encoder: fit --config ablations/embedding_corpus_encoder
