import pytest
import torch
import transformers

from kiln.transformers import UnsupportedModelError
from models import gradients_of, make_model
from reference import CLASSES

LENGTH = 12
SHARED = {"num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 3},
    "gpt_oss": {"sliding_window": 4},
    "llama4_text": {"attention_chunk_size": 5},
}
PADDING = {
    "none": None,
    "right": [[1] * LENGTH, [1] * 7 + [0] * 5],
    "left": [[1] * LENGTH, [0] * 5 + [1] * 7],
    "holes": [[1] * 9 + [0, 1, 1], [0, 1, 1, 0, 0] + [1] * 7],
}
POSITIONS = [[0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 0, 1], [0, 0, *range(1, 11)]]


def make_pair(kind, device):
    settings = SHARED | MODELS[kind]
    return [make_model(kind, device, **settings, attn_implementation=n) for n in ("kiln", "eager")]


def make_inputs(device, padding="none"):
    inputs = {"input_ids": torch.randint(3, CLASSES, (2, LENGTH), device=device)}
    if PADDING[padding]:
        inputs["attention_mask"] = torch.tensor(PADDING[padding], device=device)
    return inputs


def assert_same_step(models, inputs, **for_kiln):
    """Padding on the left sees no key, so its logits mean nothing."""
    counts = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
    upstream = torch.randn(int(counts.sum()), CLASSES, device=counts.device)
    results = []
    for model, changes in zip(models, (for_kiln, {}), strict=True):
        logits = model(**inputs | changes).logits[counts]
        logits.backward(upstream)
        results.append((logits, list(gradients_of(model).values())))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize("kind", MODELS)
def test_a_step_matches_eager_attention(device, kind, padding):
    assert_same_step(make_pair(kind, device), make_inputs(device, padding))


@pytest.mark.parametrize("how", ["positions", "with_a_cache", "cu_seq_lens"])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_packed_sequences_stay_apart(device, kind, how):
    positions = torch.tensor(POSITIONS, device=device)
    inputs = make_inputs(device) | {"position_ids": positions, "use_cache": False}
    offsets = torch.tensor([0, 3, 10, 12, 13, 24], dtype=torch.int32, device=device)
    changes = {
        "positions": {},
        "with_a_cache": {"use_cache": True},
        "cu_seq_lens": {"use_cache": True, "cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets},
    }
    models = make_pair(kind, device)
    # gpt-oss does not hand its positions to the mask, so eager attention needs it made.
    if kind == "gpt_oss":
        arguments = (
            models[1].config,
            torch.empty(2, LENGTH, 1, device=device),
            None,
            None,
            positions,
        )
        masks = {
            "full_attention": transformers.masking_utils.create_causal_mask(*arguments),
            "sliding_attention": transformers.masking_utils.create_sliding_window_causal_mask(
                *arguments
            ),
        }
        models[1].register_forward_pre_hook(
            lambda _, args, given: (args, given | {"attention_mask": masks}), with_kwargs=True
        )
    assert_same_step(models, inputs, **changes[how])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", ["none", "left", "holes"])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_generate_matches_eager_attention(device, kind, padding, cache):
    inputs = make_inputs(device, padding)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    options |= {"cache_implementation": cache, "disable_compile": True}
    ours, theirs = (
        model.eval().generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
        for model in make_pair(kind, device)
    )
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-3, atol=1e-4)


def test_a_cache_is_continued_by_several_tokens(device):
    inputs = make_inputs(device, "left")
    results = []
    for model in make_pair("gemma2", device):
        cache = model(**{name: each[:, :8] for name, each in inputs.items()}).past_key_values
        rest = inputs | {"input_ids": inputs["input_ids"][:, 8:]}
        results.append(model(**rest, past_key_values=cache).logits)
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("padding", ["right", "left"])
def test_an_encoder_with_a_window_matches_eager_attention(device, padding):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": CLASSES, "pad_token_id": 0}
    models = []
    for name in ("kiln", "eager"):
        torch.manual_seed(0)
        config = transformers.ModernBertConfig(
            **sizes | SHARED | {"num_attention_heads": 2},
            local_attention=4,
            attn_implementation=name,
        )
        models.append(transformers.ModernBertForMaskedLM(config).to(device))
    assert_same_step(models, make_inputs(device, padding))


@pytest.mark.parametrize("padding", ["none", "left"])
def test_it_works_compiled_and_with_checkpoints(device, padding):
    ours, theirs = make_pair("llama", device)
    ours.gradient_checkpointing_enable()
    ours.compile(backend="aot_eager")
    assert_same_step([ours, theirs], make_inputs(device, padding))


def test_an_encoders_positions_split_nothing(device):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": CLASSES} | SHARED
    inputs = make_inputs(device) | {"position_ids": torch.tensor(POSITIONS, device=device)}
    results = []
    for name in ("kiln", "eager"):
        torch.manual_seed(0)
        model = transformers.BertModel(transformers.BertConfig(**sizes, attn_implementation=name))
        results.append(model.to(device).eval()(**inputs).last_hidden_state)
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_a_model_that_adds_its_mask_is_refused(cpu):
    sizes = {"hidden_size": 16, "vocab_size": CLASSES, "n_layer": 1, "n_head": 2}
    model = transformers.BloomModel(transformers.BloomConfig(**sizes, attn_implementation="kiln"))
    with pytest.raises(UnsupportedModelError, match="uses the mask as a tensor"):
        model(**make_inputs(cpu))


def test_what_it_cannot_express_is_refused(cpu):
    model, inputs = make_pair("llama", cpu)[0], make_inputs(cpu)
    with pytest.raises(UnsupportedModelError, match=r"attention_mask has shape \[2, 1, 12, 12\]"):
        model(**inputs, attention_mask=torch.zeros(2, 1, LENGTH, LENGTH))
    with pytest.raises(UnsupportedModelError, match="output_attentions"):
        model(**inputs, output_attentions=True)
    with pytest.raises(UnsupportedModelError, match="its mask has the term or_masks"):
        transformers.masking_utils.create_causal_mask(
            *(model.config, torch.empty(2, LENGTH, 1), None, None),
            or_mask_function=lambda batch, head, query, key: key == 0,
        )
