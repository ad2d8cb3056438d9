/* The types of encoder that make speech or music from a model's outputs. Few of their shapes are here. */
#include "libgguf/arch/projectors/parts.h"

// clang-format off
#define SNAKE ".{alpha,beta}"
#define EIGHT "{0,1,2,3,4,5,6,7}"
#define CODES(names) ANY_LAYERS, NEED("$.out_embd" W, "O * *"), NEED("$.{" names "}" W)
#define VOICES NEED("voice.*", NULL, GK_ROW_F32)
#define CONVNEXT NEED("{dwconv,norm,pw1,pw2}" WB), NEED("gamma")
#define RESIDUAL_UNITS NEED("snake" SNAKE), NEED("res.{0,1,2}.snake{1,2}" SNAKE), NEED("res.{0,1,2}.conv{1,2}" WB)
#define VAE_BLOCKS WHILE("blk.#.", "up" W, NEED("up" WB), RESIDUAL_UNITS), NEED("post_snake" SNAKE), NEED("conv_in" WB)
#define SNAKE_VAE \
    UNDER("a.gen.vae.", VAE_BLOCKS, NEED("{blk.0.up,conv_out}" W), MAY("{in_proj.weight,in_proj.bias,conv_out.bias}"))
#define MIMI_LAYER NEED("ln{1,2}" WB), NEED("{attn_q,attn_k,attn_v,attn_out,ls1,ls2,ffn_up,ffn_down}" W)
#define MIMI_DECODER(stages, layers) \
    NEED("a.gen.wav.upsample" W), SEANET("a.gen.wav.", stages), EACH("a.gen.wav.tfm.blk.#.", layers, MIMI_LAYER)

/* The decoder that turns codes into sound, and the projections that only some types need of it. */
#define PROJECTIONS(how) \
    UNDER("a.gen.wav.", how("quant.{first,rest}.{in,out}_proj" W), how("{pre_conv,tfm.in_proj,tfm.out_proj}" WB))
static const gk_projector_row decoder[] = {
    UNDER("a.gen.wav.", NEED("{quant.first.codebook,quant.rest.codebook,tfm.output_norm}" W),
          NEED("tfm.blk." EIGHT ".{attn_q,attn_k,attn_v,attn_out,ln1,ln2,ls1,ls2,ffn_gate,ffn_up,ffn_down}" W),
          UNDER("up.blk.{0,1}.", NEED("conv" WB), CONVNEXT), NEED("dac.{entry,post_conv}" WB),
          NEED("dac.post_snake" SNAKE),
          UNDER("dac.blk.{0,1,2,3}.", NEED("snake" SNAKE), NEED("conv" WB), NEED("res.{0,1,2}.act{1,2}" SNAKE),
                NEED("res.{0,1,2}.conv{1,2}" WB))),
    {0},
};

/* ---- Chatterbox ---- */

#define RESNET \
    NEED("0.{block1.block.0,block1.block.2,block2.block.0,block2.block.2,mlp.1,res_conv}" WB), \
    WHILE("1.#.", "norm1" W, NEED("{norm1,norm3,attn1.to_out.0,ff.net.0.proj,ff.net.2}" WB), NEED("attn1.to_{q,k,v}" W))
static const gk_projector_row chatterbox[] = {
    NEED("$.out_embd" W, "O * *"), MAY("a.gen.{code,t3,hift}.*"), VOICES,
    UNDER("a.gen.flow.", NEED("input_embedding" W), NEED("{spk_embed_affine_layer,encoder_proj}" WB)),
    UNDER("a.gen.fenc.", NEED("{embed,up_embed}.out.{0,1}" WB), NEED("pre_lookahead_layer.conv{1,2}" WB),
          NEED("{up_layer.conv,after_norm}" WB),
          WHILE("{,up_}encoders.#.", "norm_mha" W, NEED("{norm_mha,norm_ff,feed_forward.w_1,feed_forward.w_2}" WB),
                NEED("self_attn.linear_{q,k,v,out}" WB), NEED("self_attn.{linear_pos.weight,pos_bias_u,pos_bias_v}"))),
    UNDER("a.gen.est.",
          NEED("{time_mlp.linear_1,time_mlp.linear_2,final_block.block.0,final_block.block.2,final_proj}" WB),
          MAY("time_embed_mixer" W), UNDER("{down,up}_blocks.0.", RESNET, NEED("2" WB)),
          WHILE("mid_blocks.#.", "0.block1.block.0" W, RESNET)),
    UNDER("a.gen.hift.", NEED("{conv_pre,conv_post,f0_predictor.classifier}" WB)),
    UNDER("a.s3tok.", NEED("{encoder.conv1,encoder.conv2,quantizer._codebook.project_down}" WB),
          WHILE("encoder.blocks.#.", "attn_ln" W,
                NEED("{attn_ln,attn.query,attn.value,attn.out,mlp_ln,mlp.0,mlp.2}" WB),
                NEED("attn.{key,fsmn_block}" W))),
    {0},
};

const gk_projector gk_speech_projectors[] = {
    {"qwen3tts_gen",
     TENSORS(CODES("embd,head,output_norm"), MAY("$.proj_in" WB), ALL(decoder), PROJECTIONS(NEED),
             IF_HAS("a.gen.enc.quant.rest.codebook" W, SEANET("a.", "0,1,2,3"), NEED("a.downsample.conv" W),
                    NEED("a.gen.enc.quant.{first,rest}.{in_proj,codebook}" W),
                    WHILE("a.gen.enc.tfm.blk.#.", "ln1" W, MIMI_LAYER)))},
    {"drama3_gen",
     TENSORS(CODES("embd,head"), LAYERS(NEED("{attn_gate,enorm,hnorm,eh_proj,embd,out_norm}" W)), ALL(decoder),
             PROJECTIONS(MAY))},
    {"fish_s2_gen", KEYS(NEEDS("block_count", U32, .least = 1)),
     TENSORS(CODES("tok_embd,embd,head,output_norm"), ALL(decoder), PROJECTIONS(MAY))},
    {"lfm3a_gen",
     KEYS(TAKES("sampling.temp", F32), TAKES("sampling.top_k", I32), TAKES("sampling.penalty_repeat", F32),
          TAKES("sampling.penalty_last_n", I32)),
     TENSORS(CODES("embd,output_norm,head_norm"), LAYERS(NEED("attn_gate" W)), NEED("$.proj_in" WB),
             NEED("$.mask_embd"),
             UNDER("a.gen.wav.", NEED("{quant.first.codebook,tfm.output_norm}" W),
                   NEED("{quant.first.out_proj,tfm.in_proj,tfm.out_proj}" WB),
                   UNDER("tfm.blk." EIGHT ".",
                         NEED("{ln1,ln2,attn_post_norm,ffn_post_norm,ffn_gate,ffn_up,ffn_down}" W),
                         IF_HAS("conv_pw1" W, NEED("conv_{pw1,dw,pw2}" W)),
                         UNLESS_HAS("conv_pw1" W, NEED("attn_{q,k,v,out,q_norm,k_norm,gate}" W)))))},
    {"moshi_gen",
     TENSORS(CODES("proj_in,tok_embd"), NEED("$.embd" W, "* * n"), NEED("$.{head,out_embd}" W, "* * n+1"),
             NEED("a.gen.wav.quant.{first,rest}.{out_proj,codebook}" W), MIMI_DECODER("0,1,2,3", "8"))},
    {"pockettts_gen",
     TENSORS(UNDER("a.gen.flow.", NEED("{input_proj,cond_embd,final.ada,final.proj}" WB),
                   NEED("time.{0,1}.{freqs,norm}"),
                   NEED("time.{0,1}.{up,down}" WB), WHILE("blk.#.", "norm" W, NEED("{norm,up,down,ada}" WB))),
             NEED("a.gen.out_eos" WB), WEIGHT("a.gen.input_linear", "*", "O"),
             NEED("a.gen.{emb_mean,emb_std,wav.quant_out.weight}"),
             MIMI_DECODER("0,1,2", "L"), NEED("voice.*", "O *", GK_ROW_F32))},
    {"zonos3_gen",
     TENSORS(CODES("head"), NEED("voice.*", "O *", GK_ROW_F32),
             UNDER("a.gen.wav.", NEED("{sem,res}.{table,bias}"), NEED("{sem.out,head.norm,head.out}" WB),
                   NEED("{sem,head}.0.dw" W),
                   WHILE("{sem,head}.#.", "dw" W, NEED("{dw,norm,pw1,pw2}" WB)),
                   NEED("{mixer,resample}" W, "* *", GK_ROW_F32),
                   UNDER("stage.{0,1,2,3,4}.", NEED("in" W), MAY("out" W),
                         WHILE("blk.#.", "qkv" W, NEED("norm{1,2}" WB), NEED("{qkv,wo,ffn1,ffn2}" W),
                               NEED("{attn,ffn}_scale")))))},
    {"yue2_gen", .output = "E",
     TENSORS(UNDER("a.gen.nar.", LINEAR("inp", "64", "E"), LINEAR("out", "E", "64"),
                   NEED("time.0" W, "256 E", GK_ROW_F32),
                   NEED("time.2" W, "E E", GK_ROW_F32), NEED("time.{0,2}.bias", "E"), MAY("*")), SNAKE_VAE)},
    {"voxcpm2_gen",
     TENSORS(ANY_LAYERS,
             UNDER("a.gen.", NEED("rope_factors", "64"), NEED("enc.special_token"),
                   NEED("{enc.post_ln,stop_head}" W), LINEAR("enc_to_lm", "*", "O"),
                   EACH("enc.blk.#.", "L", NEED("{ln1,ln2,attn_q,attn_k,attn_v,attn_out,ffn_gate,ffn_up,ffn_down}" W)),
                   NEED("{enc.in_proj,lm_to_dit,res_to_dit,fsq.in,fsq.out,fusion,stop_proj}" WB), MAY("res.*"),
                   NEED("dit.{in_proj,cond_proj,out_proj,time_mlp.0,time_mlp.1}" WB),
                   UNDER("vae.", VAE_BLOCKS, NEED("{conv_in_dw,conv_out}" WB),
                         WHILE("blk.#.", "up" W, NEED("sr_{scale,bias}")))))},
    {"minimax_music3_gen",
     TENSORS(CODES("proj_in,embd,head,post_ln,position_embd"), NEED("a.gen.{cond.layer_w,flow.time_freq}"), SNAKE_VAE,
             NEED("a.gen.{cond.proj,flow.time_in,flow.time_out}" WB),
             NEED("a.gen.flow.{pre,proj_in,proj_out,post,blk.0.attn_q}" W),
             WHILE("a.gen.flow.blk.#.", "attn_q" W, NEED("attn_{q,k,v,out}" W),
                   NEED("{ln1,ln2,ffn_up,ffn_gate,ffn_down}" WB)))},
    {"chatterbox", .rows = chatterbox},
    {"soprano", .output = "J",
     TENSORS(NEED("a.gen.wav.{input,norm,output_norm,output}" WB), EACH("a.gen.wav.up.blk.#.", "L", CONVNEXT))},
    {"kokoro", .output = "J", TENSORS(MAY("{a.gen,voice}.*"))},
    {"tiny_voca", .output = "J",
     TENSORS(NEED("voice.*", "2E *"),
             UNDER("a.gen.", NEED("dur.{conv1,norm1,conv2,norm2,out}" WB), NEED("voc.{harmonic,noise}" WB),
                   NEED("tok_embd" W, "* t"),
                   NEED("stress_embd" W), NEED("token_class", "t"),
                   NEED("{frame_pos,prosody_proj}" W, "3 E", GK_ROW_F32),
                   NEED("{frame_pos,prosody_proj}.bias", "E"), NEED("prosody_head" W, "E 3", GK_ROW_F32),
                   NEED("prosody_head.bias", "3"),
                   MAY("{g2p,prosody,acoustic}.*")))},
    {0},
};
// clang-format on
