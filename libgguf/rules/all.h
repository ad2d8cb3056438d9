/* Every rule, as RULE(NAME, "id", SEVERITY, "cause", "remedy"). An id, once released, keeps its meaning. */
#include "libgguf/rules/container.h"
#include "libgguf/rules/layout.h"
#include "libgguf/rules/model.h"
#include "libgguf/rules/place.h"
#include "libgguf/rules/policy.h"
#include "libgguf/rules/trial.h"
#include "libgguf/rules/weights.h" /* last: every rule from its first one on reads the weights */
