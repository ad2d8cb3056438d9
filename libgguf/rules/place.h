/* Rules for placing a model on devices. */
RULE(DEVICE_OVERFLOW, "device-overflow", ERROR,
     "The weights and the context's memory on a device are larger than it is.",
     "Offload less, shorten the context or use a smaller quantization. `ggufkit place --fit` finds flags that fit.")
RULE(TENSOR_SPLIT_REFUSED, "tensor-split-refused", ERROR,
     "Under `-sm tensor`, llama.cpp refuses the architecture or `-fa off`, or aborts on a tensor that it cannot cut.",
     "Use `-sm layer`, or flash attention if that is the cause.")
RULE(FLAGS_REFUSED, "flags-refused", ERROR,
     "llama.cpp does not start with these flags, on this model and these devices.",
     "Change the flag that the message names.")
RULE(INPUT_FEEDS_COMPUTE, "input-feeds-compute", NOTE,
     "A tensor of the input class feeds a compute operation, and not a row lookup. The operation runs on the CPU below "
     "batch 32 and on a GPU from there, so the graph is reallocated. This is no fault of the file.",
     "The runtime should class it as repeating, layer 0, as it does token_embd_norm. Try `--role NAME=repeating:0`.")
RULE(ROUTER_VIEW_CROSSES, "router-view-crosses-devices", NOTE,
     "Under `-sm tensor` with experts on the CPU, the router's strided top-k view crosses devices. It is mirrored, and "
     "so legal, but older llama.cpp builds abort on a prompt of several tokens. This is no fault of the file.",
     "Use a llama.cpp that has change 25028 (July 2026), or `-sm layer`, or keep the experts on the GPUs.")
