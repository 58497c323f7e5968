"""Tiny Hugging Face models with random weights."""

import torch
import transformers

from reference import CLASSES, FEATURES

CONFIGS = {
    "llama": {"tie_word_embeddings": False},
    "qwen2": {"tie_word_embeddings": True},
    "gemma2": {"final_logit_softcapping": 2.0},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
    "phi": {},  # Its head has a bias.
    "mixtral": {"output_router_logits": True, "num_local_experts": 2},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {"num_local_experts": 1, "intermediate_size_mlp": 32},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
}


def make_model(kind, device, **changes):
    """The same arguments give the same weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": FEATURES, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": FEATURES // 2}
    tokens = {"vocab_size": CLASSES, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = sizes | heads | tokens | {"initializer_range": 0.4} | CONFIGS[kind] | changes
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).to(device).train()


def make_batch(device, seed=0):
    tokens = torch.randint(3, CLASSES, (2, 6), generator=torch.Generator().manual_seed(seed))
    labels = tokens.clone()
    labels[0, :3] = -100
    return {"input_ids": tokens.to(device), "labels": labels.to(device)}


def gradients_of(model):
    return {name: each.grad for name, each in model.named_parameters() if each.requires_grad}


def assert_same_gradients(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
