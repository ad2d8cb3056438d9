/* Rules that read the weights. */
RULE(NON_FINITE, "non-finite", ERROR, "A weight, or the scale of a block, is NaN or infinite.",
     "Download the model again. If a conversion overflowed F16, convert to BF16 or F32.")
RULE(ZERO_TENSOR, "zero-tensor", WARNING, "Every weight of a tensor is zero.",
     "Unless the model was made so, convert it again. If it is quantized, check its importance matrix.")
RULE(ZERO_EXPERT, "zero-expert", WARNING, "Every weight of one expert, or of one matrix of a stack, is zero.",
     "Unless the model was made so, convert it again. If it is quantized, check its importance matrix.")
RULE(ZERO_TAIL, "zero-tail", ERROR, "The file ends in zeros where a model has weights.",
     "A download or a copy reserved its space and did not finish: repeat it.")
RULE(ZERO_HOLE, "zero-hole", ERROR, "The file has a run of zeros that cuts through its rows or its matrices.",
     "A download or a copy reserved its space and did not finish: repeat it.")
RULE(ZERO_ROWS, "zero-rows", WARNING, "A matrix has more rows of zeros together than pad a vocabulary.",
     "Compare the file's checksum with its source's.")
