"""The settings that make a config of transformers tiny."""

VOCABULARY = 128  # more than the tokenizer has, as in most real models
WINDOW = 24  # shorter than the prompts


def _each(value, names):
    return dict.fromkeys(names.split(), value)


SIZES = {
    **_each(VOCABULARY, """vocab_size vocab_size_per_layer_input decoder_vocab_size
        src_vocab_size tgt_vocab_size unpadded_vocab_size"""),
    **_each(64, """hidden_size d_model n_embd emb_dim embed_dim embedding_size word_embed_proj_dim
        lru_width out_hidden_size projection_dim input_embedding_size output_embedding_size
        embedding_dim text_hidden_size audio_hidden_size hidden_size_global adapter_in_dim
        adapter_out_dim adapter_input_size codebook_dim moe_hidden_size projector_hidden_size"""),
    **_each(96, """intermediate_size ffn_dim d_ff n_inner dff d_inner dim_ff encoder_ffn_dim
        decoder_ffn_dim ffn_hidden_size intermediate_size_mlp dense_intermediate_size
        mlp_dim feed_forward_size prefix_dense_intermediate_size first_dense_intermediate_size"""),
    **_each(32, """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        expert_ffn_hidden_size moe_shared_expert_intermediate_size q_lora_rank kv_lora_rank
        o_lora_rank expert_intermediate_size shared_experts_intermediate_size share_expert_dim"""),
    **_each(4, """num_attention_heads n_head n_heads num_heads encoder_attention_heads
        decoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        linear_num_value_heads linear_num_heads index_n_heads swa_num_attention_heads
        num_encoder_attention_heads num_decoder_attention_heads attention_heads"""),
    **_each(2, """num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts
        linear_num_key_heads encoder_layers decoder_layers num_decoder_layers num_encoder_layers
        depth swa_num_key_value_heads num_experts_per_token"""),
    **_each(16, """head_dim d_kv d_head dim_head v_head_dim global_head_dim linear_key_head_dim
        linear_value_head_dim linear_head_dim index_head_dim swa_head_dim kv_channels state_size
        mamba_d_state ssm_state_size hidden_size_per_layer_input mamba_d_head mamba_head_dim
        mamba_chunk_size chunk_size"""),
    **_each(8, "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads"),
    **_each(1, "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers"),
    **_each(WINDOW, """sliding_window sliding_window_size attention_chunk_size window_size
        attention_window_size local_attention index_topk keep_window_size floor_scale
        indexer_budget rel_extent log_scaling_n_floor block_size local_radius"""),
    **_each(512, "max_position_embeddings n_positions max_seq_len max_target_positions"),
    **_each(4, "index_kpool index_block_size"),
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}  # fmt: skip

_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_MROPE = {"rope_parameters": _ROPE | {"mrope_section": [2, 3, 3]}}
_HALF_MROPE = {"rope_parameters": _ROPE | {"mrope_section": [2, 1, 1]}}
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_IMAGE_TOKENS = {"vocabulary_map": {"<image>": 120, "<|extra_200|>": 121}}
_SLIDING, _FULL, _LINEAR = "sliding_attention", "full_attention", "linear_attention"

# By model type, where the sizes above do not fit together or leave a kind of layer out.
OVERRIDES = {
    **_each({"head_dim": 16}, "hunyuan_v1_dense hunyuan_v1_moe ministral"),
    **_each(_EXPERTS, "deepseek_v2 dots1"),
    **_each(_IMAGE_TOKENS, "chameleon emu3"),
    **_each(_MROPE, """cosmos3_edge_text glm4v_text glm_ocr_text paddleocr_vl_text qwen2_vl_text
        qwen2_5_vl_text qwen2_5_omni_text"""),
    **_each(_HALF_MROPE, "glm4v_moe_text hy_v4_vl_text"),
    **_each({"vision_feature_layer": [1, 0]}, "molmo2_adapter molmo3_adapter"),
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 100, "use_cache": False},
    "cohere_compass_text": {"rope_parameters": {_FULL: _ROPE | {"mrope_section": [3, 3, 2]}}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 96, "moe_top_k": 2},
    },
    "deepseek_ocr2_text": _EXPERTS | {"mlp_layer_types": ["dense", "sparse", "sparse"]},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 2, "n_output_layers": 1},
    "ernie4_5_vl_moe_text": {
        "rope_parameters": _ROPE | {"mrope_section": [3, 3, 2]},
        "moe_intermediate_size": [32, 32],
    },
    "falcon_h1": {"mamba_d_ssm": 128},
    "emu3_vqgan": {"base_channels": 32, "channel_multiplier": [1, 1]},
    "gemma3n_text": {
        "num_hidden_layers": 4, "layer_types": [_SLIDING, _FULL] * 2, "num_kv_shared_layers": 2,
        "intermediate_size": 96, "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
    },
    "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]]},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": {"num_hidden_layers": 3, "layer_types": [_LINEAR, _FULL, _LINEAR]},
    "hunyuan_vl_text": _MROPE | {"head_dim": 16},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "janus_vqgan": {"base_channels": 32, "channel_multiplier": [1, 1], "latent_channels": 32},
    "kolibri1_1": {
        "num_hidden_layers": 3, "layer_types": [_SLIDING, *["indexed_attention"] * 2],
        "index_layers": [1], "kv_source_layers": [0, 1, 1], "mlp_only_layers": [0],
        "index_num_local_tokens": 8, "index_compression": 4, "index_pool_size": 48,
        "num_experts": 4, "index_num_heads": 2,
    },
    "lfm2": {"num_hidden_layers": 3, "layer_types": ["conv", _FULL, "conv"]},
    "lfm2_moe": {"layer_types": ["conv", _FULL, "conv"]},
    "longcat_flash": {"head_dim": 8, "zero_expert_num": 2},
    "mamba2": {"num_heads": 8},
    "mistral_large4_text": {"kv_source_layers": None},
    "qwen4_exp_text": {
        "indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16,
        "indexer_budget": WINDOW, "indexer_compress_ratio": 4,
    },
    "reformer": {
        "attn_layers": ["local", "local"], "axial_pos_embds_dim": [32, 32], "is_decoder": True,
    },
    "step3p5": {"sliding_window": WINDOW},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 3, "num_heads": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 4, "layers_block_type": [_LINEAR, "hybrid"] * 2,
        "attention_hidden_size": 128, "attention_head_dim": 32, "mamba_dt_rank": 4,
    },
    "zaya": {"num_experts_per_tok": 1},
}  # fmt: skip
