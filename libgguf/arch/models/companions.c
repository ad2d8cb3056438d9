/* The files that go with a model: projectors, adapters, control vectors and importance matrices. */
#include "libgguf/arch/models/parts.h"

const gk_arch gk_lineage_companions[] = {{"clip", .companion = "a projector"}, {0}};

/* The facts are from llama.cpp's src/llama-adapter.cpp. An adapter names the architecture of its base model. */
const gk_arch gk_arch_adapter = {
    .companion = "an adapter",
    .keys =
        KEYS({"general.type", GK_KIND_STRING, .required = true, .choices = "adapter"},
             NEEDS(GK_KEY_ARCHITECTURE, STRING), {"adapter.type", GK_KIND_STRING, .required = true, .choices = "lora"},
             TAKES("adapter.alora.invocation_tokens", U32S), TAKES("adapter.lora.alpha", F32)),
};

const gk_arch *gk_companion_of(const gk_outline *outline)
{
    static const gk_arch importance = {.companion = "an importance matrix"};
    static const gk_arch control_vector = {.companion = "a control vector"};
    const gk_value *type = gk_outline_value(outline, "general.type");
    const gk_value *name = gk_outline_value(outline, GK_KEY_ARCHITECTURE);
    if (gk_value_is(type, "imatrix"))
        return &importance;
    if (gk_value_is(type, "adapter"))
        return &gk_arch_adapter;
    if (gk_value_is(type, "mmproj") || gk_value_is(type, "projector") || gk_value_is(name, "clip"))
        return &gk_lineage_companions[0];
    return gk_value_is(name, "controlvector") ? &control_vector : NULL;
}
