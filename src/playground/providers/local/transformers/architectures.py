"""The shortcuts that are known to be exact for each model type. `make sweep` checks this table."""

from enum import IntEnum


class Level(IntEnum):
    """How far a model may depart from one plain pass over all of its tokens. Each adds one way."""

    PLAIN = 0
    STEPS = 1
    """Its cache can be given one token at a time, and our CPU kernels stand in for torch's."""
    CHUNKS = 2
    """Its cache can be given many tokens at a time, and can be reused by another request."""
    BATCH = 3
    """Several of its caches can be padded to one length and decoded together."""


_MODEL_TYPES = {
    Level.BATCH: """
        apertus apertus1p5_text arcee aria aria_text audioflamingo3 axk1 biogpt bitnet bloom
        chameleon codegen cohere cohere_compass cohere_compass_text cosmos3_edge cosmos3_edge_text
        cosmos3_omni ctrl dbrx deepseek_ocr2 deepseek_ocr2_text deepseek_v2 deepseek_v3 deepseek_vl
        deepseek_vl_hybrid diffllama dots1 emu3 emu3_text_model ernie4_5 ernie4_5_moe
        ernie4_5_vl_moe ernie4_5_vl_moe_text evolla falcon flex_olmo fuyu gemma glm glm4 glm46v
        glm4_moe glm4_moe_lite glm4v glm4v_moe glm4v_moe_text glm4v_text glm_ocr glm_ocr_text glmasr
        got_ocr2 gpt2 gpt_bigcode gpt_neo gpt_neox gpt_neox_japanese gptj granite granite_docling
        granite_docling_text granite_speech granite_speech_plus granitemoe granitemoeshared helium
        hrm_text hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl hunyuan_vl_text hy_v3 hyperclovax
        hyperclovax_vision_v2 idefics2 idefics3 internvl jais2 janus jetmoe kimi_k25 laguna
        lighton_ocr llama llava llava_next llava_next_video llava_onevision llava_onevision1_5
        longcat_flash mellum minicpm3 minicpm5_moe minimax_m2 minimax_m3_vl minimax_m3_vl_text
        ministral3 mistral mistral3 mistral4 mixtral mllama mllama_text_model molmo2 molmo2_text
        molmo3 molmo3_text moshi moss_transcribe_diarize mpt musicflamingo nanochat nemotron olmo
        olmo2 olmoe omniasr opt ovis2 ovis2_5 paddleocr_vl paddleocr_vl_text persimmon phi phi3
        phi4_multimodal phimoe qianfan_ocr qwen2 qwen2_5_omni_text qwen2_5_omni_thinker qwen2_5_vl
        qwen2_5_vl_text qwen2_audio qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_asr qwen3_moe
        qwen3_omni_moe_text qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe qwen3_vl_moe_text
        qwen3_vl_text seed_oss smollm3 smolvlm solar_open stablelm starcoder2 step3p5 step3p7
        video_llama_3 video_llava vipllava voxtral whisper xglm youtu
    """,
    Level.CHUNKS: """
        afmoe aya_vision bailing_hybrid bart beam bigbird_pegasus blenderbot blenderbot-small
        cohere2 cohere2_moe cohere2_vision cwm ergo exaone4 exaone4_5 exaone_moe falcon_h1 flint
        gemma2 gemma3 gemma3_text gemma3n_text gemma4 gemma4_text gemma4_unified gemma4_unified_text
        git gpt_oss granite_swa granitemoe_swa granitemoehybrid inkling2 inkling2_loop
        inkling2_loop_text inkling2_text inkling_text kimi_linear kolibri1 kolibri1_1 lara_mini led
        lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl llama4 llama4_text longt5 mamba2 marian mbart
        mimo_v2_flash minicpm_ocr minicpmv4_6 minicpmv4_7 minimax ministral modernbert-decoder mt5
        muse_glimmer muse_glimmer_text mvp nemotron_h olmo3 olmo_hybrid pegasus pegasus_x plbart
        qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_next rwkv t5 t5gemma2
        t5gemma2_decoder trocr umt5 vaultgemma xlstm zamba2 zaya
    """,
    Level.STEPS: """
        falcon_mamba jamba mamba unlimited_ocr unlimited_ocr_text zamba
    """,
}  # fmt: skip

LEVELS = {name: level for level, names in _MODEL_TYPES.items() for name in names.split()}
