/* The caveats that a placement can have, as CAVEAT(NAME, "text"). */

/* Where the figures are approximate */
CAVEAT(ARCHITECTURE, "the architecture's tensors are not in ggufkit's table, so they are placed by their names and "
                     "packed in file order: buffers may divide elsewhere, and the KV cache may have another shape")
CAVEAT(EXTRA, "some tensors are unknown to this architecture in llama.cpp, and are placed by their names")
CAVEAT(ABSENT, "a `roles` names a tensor that the file lacks: its role is judged, but it takes no room")
CAVEAT(GUESS,
       "some tensors are in no layer and have no known role, and are placed with the output; `roles` corrects that")
CAVEAT(NO_LAYERS, "the model does not say how many layers it has, so they are counted from the tensors' names")
CAVEAT(MANY_LAYERS, "the model has more layers than llama.cpp loads, which is 512")
CAVEAT(NO_HEADS, "the model's keys describe no attention heads, so it has no KV cache here")
CAVEAT(AUDIO, "the projector's weights are counted, but no compute buffer for sound")
CAVEAT(UNKNOWN_TYPE, "some tensors are of an unknown type, and count as the room that they take in the file")
CAVEAT(ROWS, "a row split is an estimate: it assumes that the GPUs cut at multiples of 128 rows")
CAVEAT(CPU_TYPE, "some weights stay on the CPU, because their GPU cannot multiply their type")

/* Options with no effect */
CAVEAT(IDLE_SHARES, "-ts has no effect under -sm none")
CAVEAT(SPARE_SHARES, "-ts has more shares than there are GPUs, and the rest have no effect")
CAVEAT(IDLE_MAIN_GPU, "-mg has no effect on weights or caches, except under -sm none")
CAVEAT(IDLE_CPU_MOE, "-ncmoe and -cmoe have no effect: those layers have no experts")
CAVEAT(IDLE_CPU_FFN, "-ncffn has no effect: those layers have no dense FFN, or an -ot pattern comes first")
CAVEAT(IDLE_OVERRIDE, "an -ot pattern has no effect: another comes first for all it matches")
CAVEAT(IDLE_CACHE, "the options for the context have no effect without -c")
CAVEAT(IDLE_PROJECTOR, "`no_mmproj_offload` has no effect without `mmproj`")
CAVEAT(IDLE_POOLING, "`pooling` changes no figure without `embeddings`")
CAVEAT(IDLE_MARGIN, "`margin` and -fitt have no effect without `fit`")
