/* The dimensions of tensors, as DIM(NAME, formula, "meaning"). A formula may use those above it, and dims.c has its
 * vocabulary. Per-layer keys count as the first layer's, as they do in llama.cpp for every architecture listed. */
DIM(ONE, 1, "1")
DIM(WIDTH, hparams->width, "embedding_length")
DIM(VOCAB, hparams->n_tokens, "the number of tokens")
DIM(SOME_TOKENS, count_output_rows(outline, hparams), "at most the number of tokens")
DIM(WIDTH_OUT, either(KEY("embedding_length_out"), D(WIDTH)), "embedding_length_out")
DIM(CONTEXT, hparams->context, "context_length")
DIM(TOKEN_TYPES, gk_value_uint_or(gk_outline_value(outline, "tokenizer.ggml.token_type_count"), 0), "token_type_count")
DIM(LABELS, count_labels(outline), "the number of classifier labels")
DIM(DENSE_2, KEY("dense_2_feat_out"), "dense_2_feat_out")
DIM(DENSE_3, KEY("dense_3_feat_in"), "dense_3_feat_in")

/* Attention */
DIM(HEADS, hparams->layers[0].n_heads, "head_count")
DIM(KV_HEADS, hparams->layers[0].n_kv_heads, "head_count_kv")
DIM(HEAD, hparams->layers[0].key_length, "key_length")
DIM(ROPE, hparams->rope_length, "rope.dimension_count")
DIM(HALF_ROPE, D(ROPE) / 2, "rope.dimension_count / 2")
DIM(HALF_HEAD, over(D(WIDTH), D(HEADS)) / 2, "embedding_length / head_count / 2")
DIM(Q, times(D(HEADS), D(HEAD)), "head_count * key_length")
DIM(K, times(D(KV_HEADS), D(HEAD)), "head_count_kv * key_length")
DIM(V, times(D(KV_HEADS), hparams->layers[0].value_length), "head_count_kv * value_length")
DIM(QKV, plus(D(Q), plus(D(K), D(V))), "the lengths of Q, K and V together")
DIM(WIDTH_KV, plus(D(WIDTH), times(2, D(V))), "embedding_length + 2 * head_count_kv * value_length")
DIM(WIDTH_3, 3 * D(WIDTH), "3 * embedding_length")
DIM(ROPE_Q, times(D(HEADS), D(ROPE)), "head_count * the rotated length")
DIM(ROPE_KV, times(D(KV_HEADS), D(ROPE)), "head_count_kv * the rotated length")
DIM(ROPE_QKV, plus(D(ROPE_Q), times(2, D(ROPE_KV))), "the lengths of Q, K and V together")

/* Latent attention */
DIM(Q_RANK, gk_is_lite(outline, hparams) ? 0 : KEY("attention.q_lora_rank"), "q_lora_rank")
DIM(KV_RANK, KEY("attention.kv_lora_rank"), "kv_lora_rank")
DIM(LATENT_K, hparams->is_mla ? KEY("attention.key_length_mla") : D(HEAD), "key_length_mla")
DIM(LATENT_V, hparams->is_mla ? KEY("attention.value_length_mla") : hparams->layers[0].value_length, "value_length_mla")
DIM(UNROTATED, D(LATENT_K) - gk_min(D(ROPE), D(LATENT_K)), "key_length_mla - rope.dimension_count")
DIM(LATENT_Q, times(D(HEADS), D(LATENT_K)), "head_count * the key's length")
DIM(LATENT_OUT, times(D(HEADS), D(LATENT_V)), "head_count * the value's length")
DIM(LATENT_DOWN, D(KV_RANK) + D(ROPE), "kv_lora_rank + rope.dimension_count")
DIM(LATENT_UP, times(D(HEADS), D(UNROTATED) + D(LATENT_V)), "head_count * the unrotated key's and value's lengths")

/* Feed-forward */
DIM(FFN, hparams->layers[0].ffn_length, "feed_forward_length")
DIM(HALF_FFN, D(FFN) / 2, "feed_forward_length / 2")
DIM(FFN_2, 2 * D(FFN), "2 * feed_forward_length")
DIM(ADAPTIVE, 0, "the rows of ffn_norm_ada_down") /* which walk.c sets for each layer */
DIM(EXPERTS, hparams->n_experts, "expert_count")
DIM(FFN_SHARE, hparams->arch->traits &GK_ARCH_DIVIDES_FFN ? over(D(FFN), hparams->n_experts_used) : 0,
    "feed_forward_length / expert_used_count")
DIM(EXPERT_FFN, either(gk_hparam_first(outline, "expert_feed_forward_length"), D(FFN_SHARE)),
    "expert_feed_forward_length")
DIM(EXPERT_FFN_2, 2 * D(EXPERT_FFN), "2 * expert_feed_forward_length")
DIM(SHARED_FFN, either(KEY("expert_shared_feed_forward_length"), D(FFN)), "expert_shared_feed_forward_length")
DIM(SHARED_EXPERTS, times(D(EXPERT_FFN), KEY("expert_shared_count")),
    "expert_shared_count * expert_feed_forward_length")
