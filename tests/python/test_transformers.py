import contextlib
import copy
import inspect

import pytest
import torch

import kiln.torch
from reference import CLASSES, FEATURES, assert_loss

transformers = pytest.importorskip("transformers")

from kiln.transformers import UnsupportedModelError, use_kiln_loss  # noqa: E402
from models import (  # noqa: E402
    CONFIGS,
    assert_same_gradients,
    gradients_of,
    make_batch,
    make_model,
)


def assert_same_step(ours, theirs, **batch):
    actual, expected = ours(**batch), theirs(**batch)
    assert actual.logits is None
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
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
    actual, expected = ours.eval()(**batch), theirs.eval()(**batch)
    assert torch.equal(actual.logits, expected.logits)
    assert_loss(actual.loss, expected.loss)
    assert torch.equal(*(model.generate(tokens, max_new_tokens=3) for model in (ours, theirs)))
    assert_same_step(use_kiln_loss(ours, logits_in_eval=False), theirs, **batch)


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


def test_trainer_with_gradient_accumulation(device, tmp_path):
    batches = [make_batch("cpu", seed) for seed in range(4)]
    rows = [{key: batch[key][i] for key in batch} for batch in batches for i in range(2)]
    arguments = transformers.TrainingArguments(
        tmp_path,
        use_cpu=device == "cpu",
        max_steps=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        optim="sgd",
        learning_rate=0.1,
        save_strategy="no",
        report_to=[],
    )
    models = pair(device)
    losses = [transformers.Trainer(m, arguments, train_dataset=rows).train()[1] for m in models]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    torch.testing.assert_close(*(model.state_dict() for model in models))


def test_a_bad_label_stops_the_trainer(device, tmp_path):
    batch = make_batch("cpu")
    batch["labels"][0, 3] = -1
    rows = [{key: batch[key][i] for key in batch} for i in range(2)]
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=device == "cpu", max_steps=3, save_strategy="no", report_to=[]
    )
    trainer = transformers.Trainer(pair(device)[0], arguments, train_dataset=rows)
    with pytest.raises(kiln.BadDataError, match="target is -1 in row"):
        trainer.train()
    with contextlib.suppress(kiln.BadDataError):  # Kernels that were still running may report it.
        kiln.torch.check_faults(device)


def test_a_bad_label_in_the_last_step_is_never_saved(cuda, tmp_path):
    model, batch = pair(cuda)[0], make_batch(cuda)
    model(**batch).loss.backward()
    batch["labels"][0, 3] = -1
    with kiln.torch.raise_on_faults(False):  # As when the GPU has yet to reach the loss.
        model(**batch).loss.backward()
    with pytest.raises(kiln.BadDataError, match="target is -1 in row"):
        model.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


def with_lora(model, *targets):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("patch_first", [False, True])
def test_lora_elsewhere(device, patch_first):
    models = pair(device) if patch_first else [make_model("llama", device) for _ in range(2)]
    ours, theirs = (with_lora(model, "q_proj") for model in models)
    assert_same_step(ours if patch_first else use_kiln_loss(ours), theirs, **make_batch(device))


def test_refuses_lora_on_the_head_before_or_after():
    with pytest.raises(UnsupportedModelError, match="adapter such as LoRA"):
        use_kiln_loss(with_lora(make_model("llama", "cpu"), "lm_head"))
    model = with_lora(use_kiln_loss(make_model("llama", "cpu")), "lm_head")
    with pytest.raises(UnsupportedModelError, match="adapter such as LoRA"):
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


@pytest.mark.parametrize("change", [torch.mul, torch.Tensor.mul_])
def test_refuses_a_hook_that_changes_the_logits(cpu, change):
    ours, theirs = pair(cpu)
    ours.lm_head.register_forward_hook(lambda module, inputs, output: None)
    assert_same_step(ours, theirs, **make_batch(cpu))
    ours.lm_head.register_forward_hook(lambda module, inputs, output: change(output, 2))
    with pytest.raises(UnsupportedModelError, match="a forward hook on its head"):
        ours(**make_batch(cpu))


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
