/* Rules for what libllama does when it is given the model. */
RULE(LOAD_REFUSED, "load-refused", ERROR, "libllama does not load the model, or does not run it.",
     "Mend any other errors first. If libllama does not know the architecture, build ggufkit with a newer llama.cpp.")
RULE(LOAD_CRASH, "load-crash", ERROR, "libllama aborts or crashes on the model.",
     "Mend any other errors first. If there are none, convert the model again, or try a newer llama.cpp.")
RULE(LOAD_NAN, "load-nan", ERROR, "libllama runs the model, and its result is NaN or infinite.",
     "Look for damaged weights with --deep. If a conversion overflowed F16, convert to BF16 or F32.")
RULE(NOT_RUN, "not-run", NOTE, "libllama cannot run the file on its own, as it goes with another model.",
     "Nothing needs to be done, unless it was meant to be a whole model.")
