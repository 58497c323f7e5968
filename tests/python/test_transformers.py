import copy
import inspect

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.flop_counter import FlopCounterMode

import kiln.torch
from reference import CLASSES, FEATURES, assert_loss

transformers = pytest.importorskip("transformers")

from kiln.transformers import BypassWarning, UnsupportedModelError, pop_metrics, use_kiln_loss  # noqa: E402
from models import (  # noqa: E402
    CONFIGS,
    assert_same_gradients,
    gradients_of,
    make_batch,
    make_model,
)

pytestmark = pytest.mark.filterwarnings("error::kiln.transformers.BypassWarning")


def assert_same_step(ours, theirs, has_logits=False, **batch):
    actual, expected = ours(**batch), theirs(**batch)
    assert (actual.logits is not None) == has_logits
    assert_loss(actual.loss, expected.loss)
    (actual.loss + expected.loss).backward()
    assert_same_gradients(*(list(gradients_of(model).values()) for model in (ours, theirs)))


def pair(device, kind="llama"):
    return use_kiln_loss(make_model(kind, device)), make_model(kind, device)


@pytest.mark.parametrize("kind", CONFIGS)
def test_loss_and_gradients_are_the_models_own(device, kind):
    assert_same_step(*pair(device, kind), **make_batch(device))


@pytest.mark.parametrize("as_tensor", [False, True])
def test_num_items_in_batch(device, as_tensor):
    count = torch.tensor(23, device=device) if as_tensor else 23
    assert_same_step(*pair(device), **make_batch(device), num_items_in_batch=count)


def test_shift_labels(device):
    shifted = make_batch(device, seed=1)["labels"]
    assert_same_step(*pair(device), **make_batch(device), shift_labels=shifted)


def test_gradient_checkpointing(device):
    models = pair(device)
    for model in models:
        model.gradient_checkpointing_enable()
    assert_same_step(*models, **make_batch(device))


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_compile(device, kind):
    ours = use_kiln_loss(
        torch.compile(make_model(kind, device), fullgraph=True, backend="aot_eager")
    )
    assert_same_step(ours, make_model(kind, device), **make_batch(device), use_cache=False)


def test_other_calls_keep_their_logits(device):
    ours, theirs = pair(device, "gemma2")
    batch = make_batch(device)
    tokens = batch["input_ids"]
    assert ours(**batch, return_dict=False)[0].ndim == 0
    with torch.no_grad():
        assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
        actual, expected = ours.eval()(**batch), theirs.eval()(**batch)
    assert torch.equal(actual.logits, expected.logits)
    assert_loss(actual.loss, expected.loss)
    assert torch.equal(*(model.generate(tokens, max_new_tokens=3) for model in (ours, theirs)))
    with torch.no_grad():
        assert use_kiln_loss(ours, logits_in_eval=False)(**batch).logits is None


def test_eval_mode_is_fused_when_a_gradient_is_recorded(device):
    assert_same_step(*(model.eval() for model in pair(device)), **make_batch(device))


def test_model_stays_what_it_was(device, tmp_path):
    ours, theirs = pair(device, "qwen2")
    assert inspect.signature(ours.forward) == inspect.signature(theirs.forward)
    ours.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    torch.testing.assert_close(loaded.state_dict(), theirs.state_dict())
    torch.save(ours, tmp_path / "whole.pt")
    for duplicate in (copy.deepcopy(ours), torch.load(tmp_path / "whole.pt", weights_only=False)):
        theirs.zero_grad()
        assert_same_step(duplicate, theirs, **make_batch(device))
    assert ours.lm_head.weight.grad is None


def test_resizing_afterwards(device):
    models = pair(device)
    for model in models:
        torch.manual_seed(1)
        model.resize_token_embeddings(CLASSES + 6, mean_resizing=False)
    assert_same_step(*models, **make_batch(device))


def test_a_bad_label_in_the_last_step_is_never_saved(cuda, tmp_path):
    model, batch = pair(cuda)[0], make_batch(cuda)
    model(**batch).loss.backward()
    batch["labels"][0, 3] = -1
    with kiln.torch.raise_on_faults(False):  # As when the GPU has yet to reach the loss.
        model(**batch).loss.backward()
    with pytest.raises(kiln.BadDataError, match="target is -1 in row"):
        model.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


def with_lora(model, *targets, **options):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    config = peft.LoraConfig(
        target_modules=targets, init_lora_weights=False, task_type="CAUSAL_LM", **options
    )
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize(
    ("target", "options"),
    [("q_proj", {}), ("q_proj", {"modules_to_save": ["lm_head"]}), ("lm_head", {"lora_alpha": 4})],
)
def test_peft(device, patch_first, target, options):
    plain = [make_model("phi", device) for _ in range(2)]
    if patch_first:
        use_kiln_loss(plain[0])
    ours, theirs = (with_lora(model, target, **options) for model in plain)
    assert_same_step(ours if patch_first else use_kiln_loss(ours), theirs, **make_batch(device))
    batch = make_batch(device)
    with ours.disable_adapter(), theirs.disable_adapter():
        assert_loss(ours(**batch).loss, theirs(**batch).loss)
    assert_loss(ours.merge_and_unload()(**batch).loss, theirs(**batch).loss)


def test_what_an_adapter_would_hide_from_kiln(device):
    models = pair(device)
    for model in models:
        model.lm_head.register_forward_pre_hook(lambda module, inputs: (inputs[0] / 2,))
    with pytest.warns(BypassWarning, match="a hook on the model's head"):
        adapted = (with_lora(model, "lm_head") for model in models)
        assert_same_step(*adapted, has_logits=True, **make_batch(device))
    model = with_lora(pair(device)[0], "lm_head").eval()
    with pytest.raises(UnsupportedModelError, match="more than the hidden states"):
        model(**make_batch(device), adapter_names=["__base__"] * 2)


def test_lora_with_dropout_on_the_head(device):
    losses = []
    for model in pair(device):
        model = with_lora(model, "lm_head", lora_dropout=0.5).train()
        losses.append(model(**make_batch(device)).loss)
    assert_loss(*losses)


def test_refuses_other_adapters_on_the_head_before_or_after():
    with pytest.raises(UnsupportedModelError, match="a variant of LoRA"):
        use_kiln_loss(with_lora(make_model("llama", "cpu"), "lm_head", use_dora=True))
    model = with_lora(use_kiln_loss(make_model("llama", "cpu")), "lm_head", use_dora=True)
    with pytest.raises(UnsupportedModelError, match="a variant of LoRA"):
        model(**make_batch("cpu"))


class Linear4bit(torch.nn.Linear):
    def forward(self, input):
        return input @ self.weight.round().T


def test_refuses_a_quantised_head():
    model = make_model("llama", "cpu")
    integers = model.lm_head.weight.to(torch.int8)
    model.lm_head.weight = torch.nn.Parameter(integers, requires_grad=False)
    with pytest.raises(UnsupportedModelError, match="quantised.*int8"):
        use_kiln_loss(model)
    model.lm_head = Linear4bit(FEATURES, CLASSES)
    with pytest.raises(UnsupportedModelError, match="quantised.*Linear4bit"):
        use_kiln_loss(model)
    assert model(**make_batch("cpu")).logits is not None


def test_refuses_a_weight_that_is_not_gathered():
    model = use_kiln_loss(make_model("llama", "cpu"))
    model.lm_head.weight.data = torch.empty(0)  # As ZeRO-3 leaves it between uses.
    with pytest.raises(UnsupportedModelError, match="not gathered"):
        model(**make_batch("cpu"))


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (lambda logits: logits[..., :40], "indexing"),
        (lambda logits: logits + torch.ones(CLASSES), "addition"),
        (lambda logits: logits * torch.ones(CLASSES), "a factor"),
        (lambda logits: logits.view(-1, CLASSES), "view"),
        (torch.sigmoid, "sigmoid"),
    ],
)
def test_refuses_other_steps_after_the_head(step, name):
    class Model(transformers.LlamaForCausalLM):
        def forward(self, input_ids, labels):
            return step(self.lm_head(self.model(input_ids)[0]))

    model = use_kiln_loss(Model(make_model("llama", "cpu").config))
    with pytest.raises(UnsupportedModelError, match=f"it applies {name}"):
        model(**make_batch("cpu"))
    assert model.lm_head(torch.zeros(FEATURES)).shape == (CLASSES,)


def clip_gradient(module, inputs, logits):
    logits.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))


@pytest.mark.parametrize(
    "add_hook",
    [
        lambda head: head.register_forward_hook(lambda module, inputs, logits: 2 * logits),
        lambda head: head.register_forward_hook(clip_gradient),
        lambda head: head.register_full_backward_pre_hook(lambda module, grads: (grads[0].sign(),)),
    ],
)
def test_a_hook_on_the_head_gets_the_logits(device, add_hook):
    ours, theirs = pair(device)
    for model in (ours, theirs):
        add_hook(model.lm_head)
    with pytest.warns(BypassWarning, match="a hook on the model's head"):
        assert_same_step(ours, theirs, has_logits=True, **make_batch(device))


def test_hooks_that_need_no_logits_or_sit_in_a_graph(device):
    ours, theirs = pair(device)
    for model in (ours, theirs):
        model.lm_head.register_forward_pre_hook(lambda module, inputs: (inputs[0] / 2,))
    with FlopCounterMode(display=False):
        assert_same_step(ours, theirs, **make_batch(device))
    ours.lm_head.register_forward_hook(lambda module, inputs, logits: None)
    torch.compiler.reset()  # PyTorch does not recompile for a hook on a module that had none.
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    with pytest.warns(BypassWarning, match="a hook on the model's head"):
        assert_same_step(compiled, theirs, has_logits=True, **make_batch(device), use_cache=False)


def test_a_head_outside_autocast_stays_fp32(device):
    class Model(transformers.LlamaForCausalLM):
        def forward(self, input_ids, labels):
            hidden = self.model(input_ids)[0]
            with torch.autocast(device, enabled=False):
                logits = self.lm_head(hidden.float())
            return self.loss_function(logits, labels, CLASSES), logits

    theirs = Model(make_model("llama", "cpu").config).to(device)
    ours = use_kiln_loss(copy.deepcopy(theirs))
    with torch.autocast(device, torch.bfloat16):
        assert_loss(ours(**make_batch(device))[0], theirs(**make_batch(device))[0])


def test_accelerate_keeps_the_patch(device):
    accelerate = pytest.importorskip("accelerate")
    ours, theirs = pair(device)
    regional = accelerate.utils.compile_regions(ours, backend="aot_eager")
    assert_same_step(regional, theirs, **make_batch(device), use_cache=False)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=device == "cpu")
    unwrapped = accelerator.unwrap_model(accelerator.prepare(ours), keep_fp32_wrapper=False)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    assert_same_step(unwrapped, theirs, **make_batch(device))


@pytest.mark.parametrize("compiled", [False, True])
def test_smoothing_and_metrics(device, compiled):
    ours = use_kiln_loss(make_model("llama", device), label_smoothing=0.1, metrics=True)
    step = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    batch = make_batch(device)
    logits = make_model("llama", device)(batch["input_ids"]).logits[:, :-1].double()
    batch["labels"][1, 2] = logits[1, 1].argmax()
    target = batch["labels"][:, 1:]
    expected = {
        "mean_token_accuracy": (logits.argmax(-1) == target)[target >= 0].double().mean().item(),
        "entropy": torch.distributions.Categorical(logits=logits)
        .entropy()[target >= 0]
        .mean()
        .item(),
    }
    for mode in (True, False):
        with torch.set_grad_enabled(mode):
            loss = step.train(mode)(**batch, use_cache=False).loss
        assert_loss(loss, torch.nn.functional.cross_entropy(logits.mT, target, label_smoothing=0.1))
    for mode in (True, False):
        assert pop_metrics(step.train(mode)) == pytest.approx(expected, rel=1e-5)
        assert pop_metrics(step) == {}


@pytest.mark.parametrize(
    "bypass",
    [
        lambda model, batch: model(batch["input_ids"]),
        lambda model, batch: model.eval()(batch["input_ids"]).logits.sum().backward(),
        lambda model, batch: model.model(batch["input_ids"]),
        lambda model, batch: transformers.LlamaForCausalLM.forward(model, **batch),
        lambda model, batch: setattr(model, "loss_function", lambda **_: 0) or model(**batch),
    ],
)
def test_a_training_step_that_goes_around_the_loss_is_reported(cpu, bypass):
    with pytest.warns(BypassWarning, match="bypasses use_kiln_loss"):
        bypass(pair(cpu)[0], make_batch(cpu))


def test_no_report_of_inference_or_of_a_decoder_that_is_wrapped_later(cpu):
    ours, theirs = pair(cpu)
    ours.model = checkpoint_wrapper(ours.model)
    assert_same_step(ours, theirs, **make_batch(cpu), use_cache=False)
    assert ours.eval()(make_batch(cpu)["input_ids"]).logits.requires_grad


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_refuses_a_model_with_its_own_loss_at_once(kind):
    with torch.device("meta"):
        model = transformers.AutoModelForSeq2SeqLM.from_config(
            transformers.AutoConfig.for_model(kind)
        )
    with pytest.raises(UnsupportedModelError, match="has a loss of its own"):
        use_kiln_loss(model)


def test_refuses_other_models():
    with pytest.raises(UnsupportedModelError, match="Linear is not a Hugging Face model"):
        use_kiln_loss(torch.nn.Linear(2, 2))
    classifier = transformers.LlamaForSequenceClassification(make_model("llama", "cpu").config)
    with pytest.raises(UnsupportedModelError, match="ForSequenceClassificationLoss"):
        use_kiln_loss(classifier)
    model = make_model("llama", "cpu")
    model.forward = torch.autocast("cpu")(model.forward)
    with pytest.raises(UnsupportedModelError, match="call use_kiln_loss before that"):
        use_kiln_loss(model)
