"""Forty tiny transformers models, forward and backward."""

import traceback

import torch
import transformers as hf
from common import gradients, integers, normal, seed_weights

SMALL = {
    "vocab_size": 64, "hidden_size": 32, "d_model": 32, "intermediate_size": 48, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 32, "pad_token_id": 1,
    "bos_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 0, "decoder_layers": 1, "decoder_ffn_dim": 48,
    "encoder_ffn_dim": 48, "decoder_attention_heads": 4, "d_ff": 48, "d_kv": 8, "num_decoder_layers": 1,
    "image_size": 16, "patch_size": 4,
}  # fmt: skip
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
WAVES = {
    "conv_dim": [8, 8], "conv_kernel": [4, 3], "conv_stride": [2, 2], "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}  # fmt: skip

DECODERS = {
    "gpt2": {}, "llama": {}, "mistral": {"sliding_window": 4}, "qwen3": {}, "gemma2": {"sliding_window": 4}, "phi3": {},
    "gpt_neox": {}, "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16}, "bloom": {}, "falcon": {},
    "gptj": {"rotary_dim": 4}, "olmo2": {}, "mixtral": {"num_local_experts": 4}, "qwen3_moe": EXPERTS,
    "mamba": {"state_size": 4}, "rwkv": {"attention_hidden_size": 32, "use_cache": False},
}  # fmt: skip
ENCODERS = {
    "bert": {}, "roberta": {}, "distilbert": {"hidden_dim": 48}, "albert": {"embedding_size": 8},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, "mpnet": {},
    "modernbert": {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2}, "longformer": {"attention_window": 4},
    "fnet": {}, "convbert": {"embedding_size": 32, "conv_kernel_size": 3}, "clip_text_model": {},
}  # fmt: skip
TRANSLATORS = {"t5": {}, "bart": {}, "pegasus": {}, "m2m_100": {}}
IMAGES = {
    "vit": {}, "dinov2": {"image_size": 24}, "beit": {"use_relative_position_bias": True},
    "swin": {"embed_dim": 8, "depths": [2, 1], "num_attention_heads": [2, 2], "window_size": 2, "patch_size": 2},
    "convnext": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "segformer": {
        "num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "patch_sizes": [7, 3],
        "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2],
    },
}  # fmt: skip
SOUNDS = {"wav2vec2": WAVES, "wavlm": WAVES}
assert len(DECODERS | ENCODERS | TRANSLATORS | IMAGES | SOUNDS) == 40


def forward_and_backward(kind, settings, inputs):
    default = hf.AutoConfig.for_model(kind)
    known = {*default.to_dict(), *default.attribute_map}
    config = hf.AutoConfig.for_model(kind, **{key: value for key, value in SMALL.items() if key in known} | settings)
    model = seed_weights(hf.AutoModel.from_config(config)).eval()
    output = model(**inputs).last_hidden_state
    (output * normal(*output.shape)).sum().backward()
    # One array, so that a gradient that is zero but for rounding is judged by the size of the others.
    found = {name: grad.flatten() for name, grad in gradients(model).items() if grad is not None}
    return {"output": output, "with gradients": list(found), "gradients": torch.cat(list(found.values()))}


def each(models, **inputs):
    results, errors = {}, []
    for kind, settings in models.items():
        try:
            results[kind] = forward_and_backward(kind, settings, inputs)
        except Exception:
            errors.append(f"{kind}: {traceback.format_exc(-3)}")
    assert not errors, "\n".join(errors)
    return results


def text():
    return {"input_ids": integers(64, 2, 8, low=3), "attention_mask": torch.tensor([[1] * 8, [1] * 5 + [0] * 3])}


def job_decoders(folder):
    return each(DECODERS, **text())


def job_encoders(folder):
    return each(ENCODERS, **text())


def job_translators(folder):
    return each(TRANSLATORS, **text(), decoder_input_ids=integers(64, 2, 5, seed=1))


def job_images(folder):
    return each(IMAGES, pixel_values=normal(2, 3, 16, 16))


def job_sounds(folder):
    return each(SOUNDS, input_values=normal(2, 64))
