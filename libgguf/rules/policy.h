/* Rules for the limits that a policy sets. */
RULE(POLICY_SIZE, "policy-size", ERROR, "The model, or one of its files, is larger than the policy allows.",
     "Quantize to a smaller type, or split the model into smaller shards.")
RULE(POLICY_BPW, "policy-bpw", ERROR, "The model has more or fewer bits per weight than the policy allows.",
     "Quantize to another type.")
RULE(POLICY_TYPE, "policy-type", ERROR, "A tensor has a type that the policy does not allow.",
     "Quantize with --tensor-type, or allow the type. Norms and biases are F32 in every model.")
RULE(POLICY_KEY, "policy-key", ERROR, "A key that the policy requires is not there.", "Add the key.")
