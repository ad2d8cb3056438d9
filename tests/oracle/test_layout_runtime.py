"""`layout FILE` against what llama.cpp does with the model: its graph's views, and its tensor split."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.families import VARIANTS, Family, make_family
from support.placement import find_lavapipe
from support.programs import Program

TOKENS = 5
NO_GPU = {"GGML_VK_VISIBLE_DEVICES": ""}

# Usage: probe TOKENS MODE MODEL...  With a MODE of "views" it prints the graph's views of any weight's output, as
# lines of JSON. With "whole", or "split" for -sm tensor, it prints the last token's logits.
PROBE = r"""
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool watch(struct ggml_tensor *node, bool ask, void *path)
{
    const bool halves = node->op == GGML_OP_GLU && !node->src[1];
    if (!ask || (node->op != GGML_OP_VIEW && !halves))
        return !ask;
    const struct ggml_tensor *from = node->src[0];
    while (from && from->op != GGML_OP_MUL_MAT && from->op != GGML_OP_MUL_MAT_ID)
        from = from->src[0];
    const size_t size = ggml_element_size(node), *nb = halves ? node->src[0]->nb : node->nb;
    for (int half = 0; from && half <= halves; half++)
        printf("[\"%s\", \"%s\", [%ld, %ld, %ld], [%zu, %zu, %zu], %zu]\n", (char *)path, from->src[0]->name,
               node->ne[2], node->ne[1], node->ne[0], nb[2] / size, nb[1] / size, nb[0] / size,
               halves ? half * node->ne[0] : node->view_offs / size);
    return false;
}

int main(int argc, char **argv)
{
    const int n_tokens = atoi(argv[1]);
    const bool views = !strcmp(argv[2], "views"), split = !strcmp(argv[2], "split");
    llama_backend_init();
    for (int i = 3; i < argc; i++) {
        struct llama_model_params loading = llama_model_default_params();
        loading.n_gpu_layers = split ? 999 : 0;
        loading.split_mode = split ? LLAMA_SPLIT_MODE_TENSOR : LLAMA_SPLIT_MODE_LAYER;
        struct llama_model *model = llama_model_load_from_file(argv[i], loading);
        struct llama_context_params running = llama_context_default_params();
        running.n_ctx = running.n_batch = running.n_ubatch = 32;
        running.n_threads = running.n_threads_batch = 1;
        running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
        running.cb_eval = views ? watch : NULL;
        running.cb_eval_user_data = argv[i];
        struct llama_context *context = model ? llama_init_from_model(model, running) : NULL;
        struct llama_batch batch = llama_batch_init(n_tokens, 0, 1);
        for (; batch.n_tokens < n_tokens; batch.n_tokens++) {
            const int at = batch.n_tokens;
            batch.token[at] = batch.pos[at] = at;
            batch.n_seq_id[at] = batch.logits[at] = 1;
            batch.seq_id[at][0] = 0;
        }
        if (!context || llama_decode(context, batch) != 0)
            return 1;
        for (int token = 0; !views && token < llama_vocab_n_tokens(llama_model_get_vocab(model)); token++)
            printf("%g\n", llama_get_logits_ith(context, -1)[token]);
        llama_batch_free(batch);
        llama_free(context);
        llama_model_free(model);
    }
    return 0;
}
"""


@pytest.fixture(scope="module")
def probe(packaged, tmp_path_factory):
    """`layout` describes the graphs of build 9222."""
    program, lib = Program(tmp_path_factory.mktemp("probe") / "probe"), packaged.prefix / "lib"
    flags = [f"-I{packaged.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lllama", "-lggml", "-lggml-base"]
    Program(Path("cc"))("-x", "c", "-", *flags, "-o", program.path, input=PROBE, stdin=None)
    return program


def essence(shape, strides, offset):
    """A view without its dimensions of size 1."""
    return tuple((size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1), offset


def places(dims, offset):
    """Where a view's elements lie."""
    found = [offset]
    for size, stride in dims:
        found = [place + i * stride for place in found for i in range(size)]
    return frozenset(found)


def test_the_views_are_those_of_the_graph(ggufkit, probe, tmp_path):
    paths = [make_family(family).write(tmp_path / f"{name}.gguf") for name, family in VARIANTS.items()]
    documents = {str(path): ggufkit.json("layout", path, "--tokens", TOKENS) for path in paths}
    assert not [f for d in documents.values() for f in d["findings"] if f["rule"] == "layout-unknown"]
    names = set()
    for member, n_tokens in ("one_token", 1), ("many_tokens", TOKENS):
        ours = set()
        for path, document in documents.items():
            for view in document["views"]:
                if view["of"] == "output":
                    at = view[member]
                    names.add(view["name"])
                    ours.add((path, view["tensor"], *essence(at["shape"], at["strides"], at["offset"])))
                if view["name"] == "expert-output":  # the last of two stands for both
                    ours.add((path, view["tensor"], *essence(at["shape"], at["strides"], 0)))

        lines = probe(n_tokens, "views", *paths, env=NO_GPU, errors="replace").stdout
        graph = {(path, weight, *essence(*view)) for path, weight, *view in map(json.loads, lines.splitlines())}
        assert ours - graph == set()
        # Attention views Q, K and V again, whole or in another shape. Nothing else is left out.
        listed = {(path, weight, places(*view)) for path, weight, *view in ours}
        for path, weight, *view in graph - ours:
            assert (path, weight, places(*view)) in listed or max(places(*view)) + 1 == len(places(*view)), weight
    assert len(names) == 12, names


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "devices", "rule"),
    [
        (Family("llama"), 2, None),
        (Family("llama", fused=True, width=256), 2, None),
        (Family("llama", experts=4, heads=6, kv_heads=3), 3, None),
        (Family("gpt2", kv_heads=4, width=256), 2, None),
        (Family("llama", fused=True), 2, "split-aborts"),
        (Family("gpt2", kv_heads=1, width=256), 2, "split-aborts"),
        (Family("phi3"), 2, "split-fused"),
        (Family("llama", kv_heads=1), 2, "split-idle"),
        (Family("llama"), 3, "split-idle"),
        (Family("deepseek2"), 2, "split-unsupported"),
    ],
)
def test_a_tensor_split_works_exactly_where_nothing_is_found(ggufkit, probe, tmp_path, family, devices, rule):
    driver = find_lavapipe()
    if not driver:
        pytest.skip("Mesa's lavapipe, which stands in for the GPUs, is not installed")
    path = make_family(family).write(tmp_path / "model.gguf")
    findings = ggufkit.json("layout", path, "--devices", devices)["findings"]
    assert next((f["rule"] for f in findings if f["rule"].startswith("split-")), None) == rule

    whole = np.array(probe(TOKENS, "whole", path, env=NO_GPU, errors="replace").stdout.split(), float)
    gpus = {"VK_DRIVER_FILES": str(driver), "GGML_VK_VISIBLE_DEVICES": ",".join("0" * devices)}
    result = probe(TOKENS, "split", path, env=gpus | {"GGML_NO_BACKTRACE": "1"}, errors="replace", status=None)
    split = np.array(result.stdout.split(), float)
    works = result.returncode == 0 and np.linalg.norm(split - whole) < 0.01 * np.linalg.norm(whole)
    assert works == (rule is None)
    assert rule != "split-aborts" or "GGML_ASSERT" in result.stderr
