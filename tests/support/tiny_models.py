"""Any architecture of transformers, shrunk and given random weights large enough to show errors."""

import copy
import dataclasses

import peft
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.auto import modeling_auto

from tests.support.tiny_sizes import OVERRIDES, SIZES, VOCABULARY

_LAYER_COUNTS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
_MOST_WEIGHTS = 60_000_000
_WRITERS = (
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
)


def architectures():
    """Return the name of each class that writes text."""
    return list(dict.fromkeys(name for names in _WRITERS for name in names.values()))


def make_tokenizer():
    """Return a tokenizer with a token for each printable ASCII character."""
    spellings = ["<pad>", "<s>", "</s>", "Ġ", "Ċ", *map(chr, range(33, 127))]
    tokenizer = Tokenizer(models.BPE({text: n for n, text in enumerate(spellings)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def save_tiny(name, folder, seed=0, **settings):
    """Save a tiny model of the class `name` with a tokenizer. `settings` go to its text config."""
    model_class = getattr(transformers, name)
    config = _shrink(model_class.config_class(), settings)
    if name.endswith(("ForCausalLM", "LMHeadModel", "Decoder")) and "is_decoder" not in settings:
        for key, value in (("is_decoder", True), ("is_encoder_decoder", False)):
            if hasattr(config, key):
                setattr(config, key, value)
    with torch.device("meta"):
        count = sum(weight.numel() for weight in model_class(copy.deepcopy(config)).parameters())
    if count > _MOST_WEIGHTS:
        raise ValueError(f"it still has {count:,} weights")
    torch.manual_seed(seed)
    model = model_class(config)
    randomise(model)
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=2, decoder_start_token_id=1
    )
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


def save_adapter(model, config, folder):
    """Put a random PEFT adapter on `model`, save the adapter alone, and return the two together."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, copy.deepcopy(config))
    for weight in adapted.parameters():
        if weight.requires_grad:  # a new LoRA changes nothing
            weight.data += torch.randn_like(weight) * 0.1
    resized = model.get_input_embeddings().weight.shape[0] != VOCABULARY
    adapted.save_pretrained(folder, save_embedding_layers=resized)
    return adapted


def randomise(model):
    """Replace the usual small or zero weights, with which a model all but ignores its context."""
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if not weight.is_floating_point() or name == "A_log":
                continue
            noise = torch.randn(weight.shape)
            if isinstance(module, torch.nn.Embedding):
                weight.data = noise * 0.3
            elif weight.ndim >= 2:  # of 16 bits, as a real one's are, so that they get packed
                weight.data = (noise * 1.2 / weight.shape[-1] ** 0.5).bfloat16().float()
            elif name == "dt_bias":  # steps this short make a recurrent state last
                weight.data = noise * 0.2 - 3
            else:
                weight.data = weight.data + noise * 0.2


def _shrink(config, settings):
    """Return a small config of the same class, which keeps one layer of each kind."""
    fields = {field.name for field in dataclasses.fields(config)}
    text_config = config.get_text_config(decoder=True)
    sizes = SIZES | {
        own: SIZES[common] for common, own in config.attribute_map.items() if common in SIZES
    }
    values = {}
    for name in fields:
        value = vars(config).get(name)
        if isinstance(value, transformers.PreTrainedConfig):
            values[name] = _shrink(value, settings if value is text_config else {})
        elif name in sizes and not isinstance(value, bool | list | tuple | dict):
            if value or name in ("pad_token_id", "num_key_value_heads", "moe_intermediate_size"):
                values[name] = sizes[name]
        elif name.endswith(("_token_id", "_token_index")) and value:
            values[name] = VOCABULARY - 1 - sorted(fields).index(name) % 20
    values |= _fewer_layers(config, fields)
    if "qk_rope_head_dim" in fields and "num_key_value_heads" in values:
        values["num_key_value_heads"] = SIZES["num_attention_heads"]
        values.pop("head_dim", None)
    if "original_max_position_embeddings" in (rope := vars(config).get("rope_parameters") or {}):
        values["rope_parameters"] = rope | {"original_max_position_embeddings": 64}
    values |= copy.deepcopy(OVERRIDES.get(config.model_type, {}))
    if not any(value is text_config for value in vars(config).values()):
        values |= copy.deepcopy(settings)
    return type(config)(**values)


def _fewer_layers(config, fields):
    key = next((key for key in _LAYER_COUNTS if key in fields), None)
    count = getattr(config, key) if key else None
    if not isinstance(count, int):
        return {}
    lists = {
        name: value
        for name in fields
        if isinstance(value := vars(config).get(name), list | tuple) and len(value) == count > 2
    }
    kept = {0, 1, count - 1}
    for values in lists.values():
        if len(kinds := set(map(str, values))) <= 4:
            kept |= {list(map(str, values)).index(kind) for kind in kinds}
    kept = sorted(kept) if lists else range(3)
    return {key: len(kept)} | {
        name: [min(x, SIZES[name]) if name in SIZES else x for x in (values[at] for at in kept)]
        for name, values in lists.items()
    }
