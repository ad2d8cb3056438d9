/* Rules for the views that a runtime takes, and the cuts of a tensor split. */
RULE(BATCH_STRIDES, "batch-strides", WARNING, "A view's batch dimensions do not collapse to one stride.",
     "A batched gemm takes one batch stride: make the view contiguous, or loop over the outer dimensions.")
RULE(PREFILL_VIEW, "prefill-view", NOTE, "A view that llama.cpp takes is contiguous at one token and strided at many.",
     "The file is sound. Test a runtime with a prompt of several tokens: decoding hides a kernel that ignores strides.")
RULE(LAYOUT_UNKNOWN, "layout-unknown", NOTE, "The views or the cuts of a tensor cannot be worked out.",
     "Run `ggufkit check` to see whether the model's keys or shapes are at fault.")
RULE(SPLIT_UNSUPPORTED, "split-unsupported", NOTE, "llama.cpp has no tensor split for the architecture.",
     "Share the model among devices with -sm layer.")
RULE(SPLIT_ABORTS, "split-aborts", WARNING, "llama.cpp aborts when it cuts a tensor for a tensor split.",
     "Use -sm layer. The model runs as usual without -sm tensor.")
RULE(SPLIT_BLOCK, "split-block", WARNING, "A tensor split would cut a quantized block.",
     "Give the tensor the type of its layer's ffn_down, choose other shares, or use -sm layer.")
RULE(SPLIT_HEAD, "split-head", WARNING, "A tensor split would cut an attention head.",
     "Choose other shares, or use -sm layer.")
RULE(SPLIT_FUSED, "split-fused", WARNING, "llama.cpp cuts a fused gate and up as if it were one matrix.",
     "The results are then wrong. Use -sm layer, or set feed_forward_length to half of the tensor's rows.")
RULE(SPLIT_IDLE, "split-idle", WARNING, "A tensor split leaves a device without a slice of a tensor.",
     "The other devices do its work, and build 9222 can abort. Use fewer devices, other shares, or -sm layer.")
