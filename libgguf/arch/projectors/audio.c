/* The types of encoder for sound, including those that take a speaker's voice. */
#include "libgguf/arch/projectors/parts.h"

// clang-format off
#define MELS NEEDS("num_mel_bins", U32, .letter = 'B', .most = 256)
#define STACK(how) MELS, how("projector.stack_factor", U32)
#define WINDOW NEEDS("window_size", U32, .most = 4096)
#define SUBSAMPLING NEEDS("subsampling_factor", U32, .least = 8, .most = 8)
#define STAGES \
    NEEDS("num_mel_bins", U32, .most = 1), NEEDS("conv_kernel_size", U32, .letter = 'K', .least = 1), \
    NEEDS("patch_sizes", I32S, .letter = 'S', .least = 1), NEEDS("depths", I32S, .letter = 'S')

#define STEM \
    NEED("a.conv1d.1" W, "* B E", GK_ROW_FLOAT), NEED("a.conv1d.2" W, "* E E", GK_ROW_FLOAT), \
    NEED("a.conv1d.{1,2}.bias", "1 E", GK_ROW_F32)
#define WHISPER STEM, NEED("a.position_embd" W, "E *"), TRANSFORMER, LAYERS(NEED("ln{1,2}" WB), NEED("attn_{q,v}.bias"))
#define CONV2D_STEM \
    NEED("a.conv2d.1" W, "* * 1 c", GK_ROW_FLOAT), NEED("a.conv2d.{2,3}" W, "* * c c", GK_ROW_FLOAT), \
    NEED("a.conv2d.{1,2,3}.bias", "1 1 c", GK_ROW_F32), WEIGHT("a.conv_out", "*", "E"), TRANSFORMER
#define ADAPTER(n) "mm.a.mlp." #n
#define PLAIN_ADAPTER WEIGHT(ADAPTER(1), "*", "h"), WEIGHT(ADAPTER(2), "h", "O")
#define BIASED_ADAPTER MLP(ADAPTER(1), "*", ADAPTER(2))
#define SUBSAMPLER NEED("a.conv1d.{0,2,3,5,6}" WB), NEED("a.pre_encode.out" WB)
#define LFM_ADAPTER SUBSAMPLER, NEED(ADAPTER(0) WB), MLP(ADAPTER(1), "*", ADAPTER(3))
#define CONFORMER_NORMS NEED("{ffn_norm,ffn_norm_1,norm_conv,conv_norm}" WB)
#define LFM_CONFORMER \
    LFM_ADAPTER, \
    LAYERS(ALL(gk_any_layer), CONFORMER_NORMS, NEED("{ffn_up_1,ffn_down_1,conv_dw,conv_pw1,conv_pw2}" WB), \
           NEED("{pos_bias_u,pos_bias_v,linear_pos.weight}"))
#define SNAKE ".{alpha,beta}"

const gk_projector gk_audio_projectors[] = {
    {"ultravox", KEYS(STACK(NEEDS)),
     TENSORS(WHISPER, NEED("mm.a.norm_{pre,mid}" W, "*"), WEIGHT(ADAPTER(2), "h", "O"), WEIGHT(ADAPTER(1), "*", "2h"))},
    {"qwen2a", KEYS(STACK(TAKES)), TENSORS(WHISPER, LINEAR("mm.a.fc", "E", "O"))},
    {"higgs_audio", KEYS(STACK(TAKES)),
     TENSORS(WHISPER, NEED("a.downsample.conv" W, "* 1 E"), NEED("a.downsample.conv.bias", "E"), BIASED_ADAPTER)},
    {"voxtral", KEYS(STACK(NEEDS)), TENSORS(WHISPER, PLAIN_ADAPTER)},
    {"voxtral_rt", KEYS(STACK(NEEDS), WINDOW),
     TENSORS(STEM, TRANSFORMER, LAYERS(NEED("attn_{q,v}.bias")), PLAIN_ADAPTER)},
    {"musicflamingo", KEYS(STACK(TAKES)), TENSORS(WHISPER, BIASED_ADAPTER)},
    {"meralion", KEYS(STACK(NEEDS)),
     TENSORS(WHISPER, NEED("mm.a.norm_pre" WB, "*"), LINEAR(ADAPTER(0), "*", "c"), LINEAR("mm.a.mlp.{1,2}", "c", "h"),
             LINEAR(ADAPTER(3), "h", "O"))},
    {"glma", KEYS(STACK(NEEDS)),
     TENSORS(WHISPER, NEED("mm.a.norm_pre" WB, "E"), BIASED_ADAPTER, NEED("v.{boi,eoi}", "O"))},
    {"qwen3a", KEYS(STACK(TAKES)), TENSORS(CONV2D_STEM, NEED("a.position_embd" W, "E *"), BIASED_ADAPTER)},
    {"dots3note_a", KEYS(MELS), TENSORS(CONV2D_STEM, NEED("mm.a.norm_pre" WB, "E"), MLP(ADAPTER(1), "E", ADAPTER(3)))},
    {"mimo_audio",
     KEYS(MELS, WINDOW, NEEDS("rvq.num_quantizers", U32, .letter = 'N', .least = 1),
          NEEDS("rvq.codebook_size", I32S, .letter = 'N'),
          NEEDS("wa_pattern_mode", I32S, .letter = 'L'), NEEDS("local_block_count", U32, .letter = 'S'),
          NEEDS("local_group_size", U32, .least = 1)),
     TENSORS(STEM, TRANSFORMER, NEED("a.downsample.norm" WB),
             NEED("{a.downsample.conv,a.rvq.codebook,mm.a.code_embd,mm.a.local_norm}" W),
             EACH("mm.a.local_blk.#.", "S", NEED(QKV WB), NEED("{attn_out,ffn_gate,ffn_up,ffn_down,ln1,ln2}" W)),
             PLAIN_ADAPTER)},

    {"gemma4a", KEYS(MELS),
     TENSORS(NEED("a.conv1d.0" W, "3 3 1 a", GK_ROW_FLOAT), MAY("a.conv1d.0.norm" W, "a"), MAY("a.conv1d.{0,1}.bias"),
             NEED("a.conv1d.1" W, "3 3 a b", GK_ROW_FLOAT), MAY("a.conv1d.1.norm" W, "b"),
             ANY_LINEAR("a.input_projection", "*", "E"), MAY("a.pre_encode.out" W, "E c"),
             MAY("a.pre_encode.out.bias", "c"),
             IF_HAS("a.pre_encode.out.bias", NEED("a.pre_encode.out" W)),
             MAY("mm.a.soft_emb_norm" W, "c"), WEIGHT("mm.a.input_projection", "c", "O"),
             LAYERS(WEIGHT(QKV, "E", "HD"), ATTENTION_OUTPUT, WEIGHT("ffn_up{,_1}", "E", "f"),
                    WEIGHT("ffn_down{,_1}", "f", "E"),
                    NEED("ffn_norm{,_1}" W, "E"), WEIGHT("conv_pw1", "E", "2E"), WEIGHT("conv_pw2", "E", "E"),
                    NEED("conv_dw" W, "* E", GK_ROW_F32), ALIKE("attn_k_rel" W, "HD HD"),
                    ALIKE("per_dim{,_k}_scale" W, "D"),
                    ALIKE("{ln1,ln2,attn_pre_norm,attn_post_norm,conv_norm,norm_conv}" W, "E"),
                    ALIKE("ffn_post_norm{,_1}" W, "E"),
                    MAY("{conv_norm,norm_conv,conv_pw1,conv_dw,conv_pw2,ffn_up_1,ffn_down_1}.bias"),
                    CLAMPS("{attn_q,attn_k,attn_v,attn_out,ffn_up,ffn_down,ffn_up_1,ffn_down_1,conv_pw1,conv_pw2}")))},
    {"gemma4ua", TENSORS(ANY_LAYERS, WEIGHT("mm.a.input_projection", "640", "O"))},
    {"lfm2a", KEYS(MELS), TENSORS(LFM_CONFORMER, NEED("a.position_embd" W, "w *")), .output = "w"},
    {"d1omni_a", KEYS(MELS), TENSORS(LFM_CONFORMER, NEED("mm.a.mlp.{4,5,6}" WB))},
    {"lfm3a", KEYS(MELS, NEEDS("window_size", U32, .least = 1, .most = 4096)),
     TENSORS(LFM_ADAPTER, NEED("a.post_ln" W),
             LAYERS(OPTIONAL_LAYER, NEED("ffn_{up,down}" W), IF_HAS("conv_pw1" W, NEED("conv_{pw1,dw,pw2}" W)),
                    UNLESS_HAS("conv_pw1" W, NEED("attn_{q,k,v,out,q_norm,k_norm}" W))))},
    {"parakeet", KEYS(MELS, SUBSAMPLING, NEEDS("conv_kernel_size", U32, .least = 1)),
     TENSORS(SUBSAMPLER, NEED("a.{mel_filters,window}", NULL, GK_ROW_F32), MAY("mm.a.{norm_pre,mlp.1}" W),
             WEIGHT(ADAPTER(2), "*", "O"), NEED("mm.model.mlp.{0,1,3}" W),
             LAYERS(ALL(gk_any_layer), CONFORMER_NORMS, NEED("{pos_bias_u,pos_bias_v,conv_norm_mean,conv_norm_var}"),
                    NEED("{linear_pos,conv_pw1,conv_dw,conv_pw2,ffn_up_1,ffn_down_1}" W),
                    MAY("{conv_pw1,conv_dw,conv_pw2,ffn_up_1,ffn_down_1}.bias")))},
    {"nemotron_transcribe",
     KEYS(MELS, SUBSAMPLING, NEEDS("rope_dims", U32, .least = 2),
          NEEDS("spk.block_count", U32, .letter = 'S', .least = 1), NEEDS("spk.head_count", U32, .least = 1)),
     TENSORS(NEED("a.mel_filters", NULL, GK_ROW_F32), NEED("a.window", "400"), WEIGHT("a.input_projection", "*", "E"),
             LAYERS(ALL(gk_any_layer), WEIGHT("attn_qkv", "E", "3E"), NEED("attn_{q,k}_norm.bias")),
             WEIGHT("a.spk.input_projection", "*", "s"), NEED("a.spk.head.sil_emb", "s"),
             LINEAR("a.spk.head.fc2", "*", "n"),
             NEED("a.spk.{pre_ln,post_ln,head.proj,head.upsample,head.fc1}" WB),
             EACH("a.spk.blk.#.", "S", WEIGHT("attn_qkv", "s", "3s"), NEED("{ln1,ln2,attn_out,ffn_up,ffn_down}" WB)),
             NEED("a.fusion.{asr,spk}_norm" WB), NEED("a.fusion.spk_kernel", "n E"), LINEAR("mm.a.fc", "*", "O"))},
    {"granite_speech",
     KEYS(MELS, NEEDS("chunk_size", U32, .least = 1, .most = 8192), NEEDS("conv_kernel_size", U32),
          NEEDS("max_pos_emb", U32),
          NEEDS("projector.window_size", U32), NEEDS("projector.downsample_rate", U32),
          NEEDS("projector.head_count", U32)),
     TENSORS(NEED("a.{input_projection,enc_ctc_out,enc_ctc_out_mid,proj_norm}" WB), NEED("a.proj_query"),
             LINEAR("a.proj_linear", "*", "O"),
             LAYERS(ALL(gk_any_layer), CONFORMER_NORMS, NEED("{attn_rel_pos_emb,conv_dw.weight}"),
                    NEED("{ffn_up_1,ffn_down_1,conv_pw1,conv_pw2}" WB)),
             UNDER("a.proj_blk.{0,1}.", NEED("{self,cross}_attn_{q,k,v,out,norm}" WB), NEED("ffn_{up,down,norm}" WB)))},
    {"muse-spark-audio", KEYS(STAGES, NEEDS("hidden_sizes", I32S, .letter = 'S')),
     TENSORS(EACH("a.patch.#", "S", NEED(WB), NEED(".norm" W)), EACH("a.conv1d.#", "L", NEED(WB), NEED(".norm" W)),
             LAYERS(NEED("ffn_{up,down}" WB)), NEED("a.{pre,post}_ln" W), LINEAR("mm.a.fc", "*", "O"))},
    {"vibevoice_asr", KEYS(STAGES),
     TENSORS(EACH("a.cnx.{0,1}.conv.#", "S+1", NEED(WB)),
             EACH("a.cnx.{0,1}.blk.#.", "L", NEED("{norm,ls1,ffn_norm,ls2}" W), NEED("dw" W, "K * *", GK_ROW_F32),
                  NEED("dw.bias"), NEED("ffn_{up,down}" WB)),
             NEED("mm.a.mlp.{0,2,3}" WB), NEED("mm.a.mlp_norm.{0,2}" W), LINEAR(ADAPTER(1), "*", "O"))},
    {"moshi", TENSORS(ANY_LAYERS, SEANET("a.", "0,1,2,3"), NEED("a.{downsample.conv,codec.vq.first.codebook}" W),
                      NEED("a.codec.vq.{first,rest}.in_proj" W), NEED("a.codec.vq.rest.codebook" W, "* * n"),
                      NEED("mm.a.code_embd" W, "O * n+1"))},

    /* These take a voice for the encoder of speech in the same file. */
    {"qwen3tts_spkenc", KEYS(MELS),
     TENSORS(NEED("a.{conv1d.0,conv_out,asp_attn,asp_tdnn}" WB), NEED("mm.a.fc" W, "* * O"), NEED("mm.a.fc.bias"),
             {.name = "a.blk.#.", .count = "L", .first = 1,
              .group = ROWS(NEED("{conv_pw1,conv_pw2,se_conv1,se_conv2}" WB), NEED("res2.{0,1,2,3,4,5,6}" WB))})},
    {"zonos3_spkenc", KEYS(MELS), TENSORS(WEIGHT("a.spk.proj", "*", "O"), NEED("a.spk.linear" W), MAY("a.spk.*"))},
    {"pockettts_spkenc",
     TENSORS(ANY_LAYERS, SEANET("a.", "0,1,2"), NEED("a.downsample.conv" W), WEIGHT("a.speaker_proj", "*", "O"))},
    {"fish_s2_spkenc",
     KEYS(NEEDS("block_count", U32, .least = 12, .most = 12), TAKES("clip.gen.audio.projector_type", STRING)),
     TENSORS(ANY_LAYERS, NEED("a.gen.code.out_embd" W, "O * *"),
             NEED("a.gen.{code.embd,wav.quant.first.codebook,wav.quant.rest.codebook}" W),
             UNDER("a.codec.", NEED("enc.{entry,post_conv}" WB), NEED("enc.post_snake" SNAKE), NEED("pre_norm" W),
                   UNDER("enc.blk.{0,1,2,3}.", NEED("snake" SNAKE), NEED("conv" WB), NEED("res.{0,1,2}.act{1,2}" SNAKE),
                         NEED("res.{0,1,2}.conv{1,2}" WB)),
                   UNDER("down.blk.{0,1}.", NEED("{conv,dwconv,norm,pw1,pw2}" WB), NEED("gamma")),
                   UNDER("vq.{first,rest}.", NEED("in_proj" WB), NEED("codebook" W))))},
    {"voxcpm2_spkenc", .output = "J",
     TENSORS(ANY_LAYERS, UNDER("a.vae.enc.", NEED("{conv_in,fc_mu}" WB),
                               WHILE("blk.#.", "down" W, NEED("down" WB), NEED("snake" SNAKE),
                                     NEED("res.{0,1,2}.snake{1,2}" SNAKE),
                                     NEED("res.{0,1,2}.conv{1,2}" WB))))},
    {"chatterbox_spkenc", KEYS(MELS),
     TENSORS(WEIGHT("a.cenc.spkr_enc", "*", "O"), MAY("a.{ve,cenc,spk}.*"),
             UNDER("a.spk.head.{,layer1.0.,layer1.1.,layer2.0.,layer2.1.}", NEED("conv{1,2}" W),
                   NEED("bn{1,2}.running_{mean,var}")),
             UNDER("a.spk.xvector.{tdnn,transit1,transit2,transit3,dense}.", NEED("linear" W),
                   NEED("nonlinear.batchnorm.running_{mean,var}")),
             NEED("a.spk.xvector.out_nonlinear.batchnorm.running_{mean,var}"),
             {.name = "a.spk.xvector.block{1,2,3}.tdnnd#.", .probe = "linear1" W, .first = 1,
              .group = ROWS(NEED("nonlinear{1,2}.batchnorm.running_{mean,var}"), NEED("cam_layer.linear_local" W),
                            NEED("cam_layer.linear{1,2}" WB))})},
    {0},
};
// clang-format on
