"""Headers of popular models at their real sizes, from their published configurations. The weights are holes, and the
vocabulary is only a count, so llama.cpp can size the files but not run them."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

from .container import F16, F32, Array, Gguf, Hole, Key, Kind, Tensor

Q4_0 = 2
KINDS = {bool: Kind.BOOL, int: Kind.U32, float: Kind.F32, str: Kind.STRING, Array: Kind.ARRAY}


def blank(name: str, shape: tuple[int, ...], type_id: int) -> Tensor:
    return Tensor(name, type_id, shape, Hole(math.prod(shape) * {F32: 128, F16: 64, Q4_0: 18}[type_id] // 32))


def keys_of(values: dict[str, Any], prefix: str) -> list[Key]:
    arrays = {name: Array(Kind.I32, value) for name, value in values.items() if isinstance(value, list)}
    return [Key(prefix + name, KINDS[type(value)], value) for name, value in (values | arrays).items()]


class Header:
    def __init__(self, arch: str, layers: int, width: int, vocab: int, context: int, tied: bool = False) -> None:
        self.arch, self.width, self.all = arch, width, range(layers)
        self.keys: dict[str, Any] = {"block_count": layers, "embedding_length": width, "vocab_size": vocab}
        self.keys |= {"context_length": context, "attention.layer_norm_rms_epsilon": 1e-5}
        self.shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (width, vocab), "output_norm.weight": (width,)}
        self.shapes |= {} if tied else {"output.weight": (width, vocab)}

    def set(self, prefix: str = "", **values: Any) -> Self:
        self.keys |= {prefix + name: value for name, value in values.items()}
        return self

    def add(self, layers: Iterable[int], pattern: str = "{}.weight", **shapes: tuple[int, ...]) -> Self:
        self.shapes |= {f"blk.{i}.{pattern.format(name)}": shape for i in layers for name, shape in shapes.items()}
        return self

    def norms(self, *names: str) -> Self:
        return self.add(self.all, "{}.weight", **dict.fromkeys(("attn_norm", *names), (self.width,)))

    def attention(self, layers: Iterable[int], heads: int, kv_heads: int, head: int, normed: bool = False) -> Self:
        w, q, kv = self.width, heads * head, kv_heads * head
        self.set("attention.", head_count=heads, head_count_kv=kv_heads, key_length=head, value_length=head)
        self.add(layers, attn_q=(w, q), attn_k=(w, kv), attn_v=(w, kv), attn_output=(q, w))
        return self.add(layers if normed else [], attn_q_norm=(head,), attn_k_norm=(head,))

    def ffn(self, layers: Iterable[int], length: int, suffix: str = "", *stack: int) -> Self:
        key = {"": "", "_exps": "expert_", "_shexp": "expert_shared_"}[suffix]
        up, down = (self.width, length, *stack), (length, self.width, *stack)
        self.set(key, feed_forward_length=length)
        return self.add(layers, f"ffn_{{}}{suffix}.weight", gate=up, up=up, down=down)

    def experts(self, layers: Iterable[int], length: int, count: int, used: int) -> Self:
        self.set(expert_count=count, expert_used_count=used).add(layers, ffn_gate_inp=(self.width, count))
        return self.ffn(layers, length, "_exps", count)

    def gguf(self) -> Gguf:
        general = keys_of({"general.architecture": self.arch, "tokenizer.ggml.model": "none"}, "")
        is_large = {name: len(shape) > 1 and min(shape[:2]) >= 512 for name, shape in self.shapes.items()}
        tensors = [blank(name, shape, Q4_0 if is_large[name] else F32) for name, shape in self.shapes.items()]
        return Gguf(general + keys_of(self.keys, f"{self.arch}."), tensors)


def llama_3_1_8b() -> Header:
    h = Header("llama", 32, 4096, 128256, 131072)
    return h.norms("ffn_norm").attention(h.all, 32, 8, 128).ffn(h.all, 14336)


def phi_4() -> Header:
    h = Header("phi3", 40, 5120, 100352, 16384).norms("ffn_norm").set(feed_forward_length=17920)
    h.set("attention.", head_count=40, head_count_kv=10, sliding_window=0)
    return h.add(h.all, attn_qkv=(5120, 7680), attn_output=(5120, 5120), ffn_up=(5120, 35840), ffn_down=(17920, 5120))


def qwen3_0_6b() -> Header:
    h = Header("qwen3", 28, 1024, 151936, 40960, tied=True)
    return h.norms("ffn_norm").attention(h.all, 16, 8, 128, normed=True).ffn(h.all, 3072)


def qwen3_30b_a3b() -> Header:
    h = Header("qwen3moe", 48, 2048, 151936, 262144).set(feed_forward_length=6144)
    return h.norms("ffn_norm").attention(h.all, 32, 4, 128, normed=True).experts(h.all, 768, 128, 8)


def gemma_3_27b() -> Header:
    h = Header("gemma3", 62, 5376, 262208, 131072, tied=True).norms("ffn_norm", "post_attention_norm", "post_ffw_norm")
    return h.attention(h.all, 32, 16, 128, normed=True).ffn(h.all, 21504).set("attention.", sliding_window=1024)


def gpt_oss_20b() -> Header:
    h = Header("gpt-oss", 24, 2880, 201088, 131072).norms("post_attention_norm").set("attention.", sliding_window=128)
    h.attention(h.all, 64, 8, 64).experts(h.all, 2880, 32, 4).add(h.all, attn_sinks=(64,))
    h.add(h.all, "{}.bias", attn_q=(4096,), attn_k=(512,), attn_v=(512,), attn_output=(2880,), ffn_gate_inp=(32,))
    return h.add(h.all, "ffn_{}_exps.bias", gate=(2880, 32), up=(2880, 32), down=(2880, 32))


def leading_dense(h: Header, dense: int, ffn: int, expert_ffn: int, experts: int) -> Header:
    h.set(leading_dense_block_count=dense, expert_shared_count=1, expert_gating_func=2, expert_weights_norm=True)
    h.ffn(h.all[:dense], ffn).experts(h.all[dense:], expert_ffn, experts, 8).ffn(h.all[dense:], expert_ffn, "_shexp")
    return h.add(h.all[dense:], "{}.bias", exp_probs_b=(experts,))


def glm_4_5_air() -> Header:
    h = Header("glm4moe", 47, 4096, 151552, 131072).norms("post_attention_norm").set(nextn_predict_layers=1)
    h.attention(h.all, 96, 8, 128).set("rope.", dimension_count=64)
    h.add([46], "nextn.{}.weight", eh_proj=(8192, 4096), enorm=(4096,), hnorm=(4096,))
    return leading_dense(h, 1, 10944, 1408, 128)


def deepseek_v3(arch: str = "deepseek2") -> Header:
    h = Header(arch, 61, 7168, 129280, 163840).norms("ffn_norm").set("rope.", dimension_count=64)
    h.set("attention.", head_count=128, head_count_kv=1, key_length=576, value_length=512)
    h.set("attention.", key_length_mla=192, value_length_mla=128, q_lora_rank=1536, kv_lora_rank=512)
    h.add(h.all, attn_q_a=(7168, 1536), attn_q_a_norm=(1536,), attn_q_b=(1536, 128 * 192))
    h.add(h.all, attn_kv_a_mqa=(7168, 576), attn_kv_a_norm=(512,), attn_output=(128 * 128, 7168))
    h.add(h.all, attn_k_b=(128, 512, 128), attn_v_b=(512, 128, 128))
    return leading_dense(h.set(expert_group_count=8, expert_group_used_count=4), 3, 18432, 2048, 256)


def deepseek_v3_2() -> Header:
    h = deepseek_v3("deepseek32").set("attention.indexer.", head_count=64, key_length=128, top_k=2048)
    h.add(h.all, "indexer.{}.weight", k_norm=(128,), proj=(7168, 64), attn_k=(7168, 128), attn_q_b=(1536, 8192))
    return h.add(h.all, "indexer.{}.bias", k_norm=(128,))


def qwen3_5_35b_a3b() -> Header:
    h = Header("qwen35moe", 40, 2048, 248320, 262144).norms("post_attention_norm", "ffn_gate_inp_shexp")
    full, linear = h.all[3::4], [i for i in h.all if i % 4 != 3]
    h.set("rope.", dimension_count=64, dimension_sections=[11, 11, 10, 0]).set(full_attention_interval=4)
    h.set("ssm.", conv_kernel=4, state_size=128, group_count=16, time_step_rank=32, inner_size=4096)
    h.attention(full, 16, 2, 256, normed=True).add(full, attn_q=(2048, 8192))
    h.add(linear, attn_qkv=(2048, 8192), attn_gate=(2048, 4096), ssm_conv1d=(4, 8192), ssm_out=(4096, 2048))
    h.add(linear, ssm_alpha=(2048, 32), ssm_beta=(2048, 32), ssm_norm=(128,))
    h.add(linear, "{}", ssm_a=(32,)).add(linear, "{}.bias", ssm_dt=(32,))
    return h.experts(h.all, 512, 256, 8).ffn(h.all, 512, "_shexp")


def granite_4_h_small() -> Header:
    h = Header("granitehybrid", 40, 4096, 100352, 131072, tied=True).norms("ffn_norm")
    full, mamba = h.all[5::10], [i for i in h.all if i % 10 != 5]
    h.attention(full, 32, 8, 128).set("attention.", head_count_kv=[8 * (i in full) for i in h.all])
    h.set("ssm.", conv_kernel=4, state_size=128, group_count=1, time_step_rank=128, inner_size=8192)
    h.add(mamba, ssm_in=(4096, 16768), ssm_conv1d=(4, 8448), ssm_norm=(8192, 1), ssm_out=(8192, 4096))
    h.add(mamba, "{}", ssm_a=(1, 128), ssm_d=(1, 128)).add(mamba, "{}.bias", ssm_dt=(128,), ssm_conv1d=(8448,))
    h.set(feed_forward_length=768, embedding_scale=12.0, residual_scale=0.22, logit_scale=16.0)
    return h.experts(h.all, 768, 72, 10).ffn(h.all, 1536, "_shexp")


def lfm2_1_2b() -> Header:
    h = Header("lfm2", 16, 2048, 65536, 128000, tied=True).norms("ffn_norm").set("shortconv.", l_cache=3)
    h.shapes["token_embd_norm.weight"] = h.shapes.pop("output_norm.weight")
    full = [2, 5, 8, 10, 12, 14]
    h.attention(full, 32, 8, 64, normed=True).set("attention.", head_count_kv=[8 * (i in full) for i in h.all])
    h.add(set(h.all) - set(full), "shortconv.{}.weight", in_proj=(2048, 6144), conv=(3, 2048), out_proj=(2048, 2048))
    return h.ffn(h.all, 8192)


POPULAR: dict[str, Callable[[], Header]] = {
    make.__name__: make
    for make in (
        *(llama_3_1_8b, phi_4, qwen3_0_6b, qwen3_30b_a3b, gemma_3_27b, gpt_oss_20b, glm_4_5_air),
        *(deepseek_v3, deepseek_v3_2, qwen3_5_35b_a3b, granite_4_h_small, lfm2_1_2b),
    )
}


def vision_tower(
    kind: str, layers: int, width: int, ffn: int, image: int, patch: int, gated: bool, **more: Any
) -> Gguf:
    """A projector for a model of width 4,096. `more` has its other keys, and as tuples its other tensors' shapes."""
    shapes = {name: shape for name, shape in more.items() if isinstance(shape, tuple)}
    shapes["v.patch_embd.weight"] = (patch, patch, 3, width)
    layer = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out"), (width, width)) | {
        "ln1": (width,),
        "ln2": (width,),
    }
    layer |= dict.fromkeys(("ffn_up", "ffn_gate")[: 1 + gated], (width, ffn)) | {"ffn_down": (ffn, width)}
    shapes |= {f"v.blk.{i}.{name}.weight": shape for i in range(layers) for name, shape in layer.items()}
    vision = {name: value for name, value in more.items() if name not in shapes}
    vision |= {"block_count": layers, "embedding_length": width, "feed_forward_length": ffn, "projection_dim": 4096}
    vision |= {
        "image_size": image,
        "patch_size": patch,
        "attention.head_count": 16,
        "attention.layer_norm_epsilon": 1e-6,
    }
    vision |= dict.fromkeys(("image_mean", "image_std"), Array(Kind.F32, [0.5] * 3))
    general = {"general.architecture": "clip", "clip.has_vision_encoder": True, "clip.projector_type": kind}
    general["clip.use_silu" if gated else "clip.use_gelu"] = True
    tensors = [
        blank(name, shape, F16 if ".blk." in name and len(shape) == 2 else F32) for name, shape in shapes.items()
    ]
    return Gguf(keys_of(general, "") + keys_of(vision, "clip.vision."), tensors)


def gemma_3_projector() -> Gguf:
    tensors = {"mm.input_projection.weight": (4096, 1152), "mm.soft_emb_norm.weight": (1152,)}
    return vision_tower("gemma3", 27, 1152, 4304, 896, 14, False, **tensors, **{"v.position_embd.weight": (1152, 4096)})


def qwen2_5_vl_projector() -> Gguf:
    tensors: dict[str, Any] = {
        "mm.0.weight": (5120, 5120),
        "mm.0.bias": (5120,),
        "mm.2.weight": (5120, 4096),
        "mm.2.bias": (4096,),
    }
    second = {"v.patch_embd.weight.1": (14, 14, 3, 1280)}
    tensors |= {f"v.blk.{i}.attn_{part}.bias": (1280,) for i in range(32) for part in "qkv"}
    return vision_tower("qwen2.5vl_merger", 32, 1280, 3420, 560, 14, True, n_wa_pattern=8, **tensors, **second)


def mistral_small_projector() -> Gguf:
    tensors = {"mm.1.weight": (1024, 4096), "mm.2.weight": (4096, 4096), "mm.patch_merger.weight": (4096, 1024)}
    vectors = {"mm.input_norm.weight": (1024,), "v.token_embd.img_break": (4096,), "v.pre_ln.weight": (1024,)}
    return vision_tower("pixtral", 24, 1024, 4096, 1540, 14, True, spatial_merge_size=2, **tensors, **vectors)


PROJECTORS = {make.__name__: make for make in (gemma_3_projector, qwen2_5_vl_projector, mistral_small_projector)}
