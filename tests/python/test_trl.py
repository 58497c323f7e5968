"""A few steps of each of TRL's trainers, with and without Kiln."""

import importlib
import math

import pytest
import torch

import kiln
from reference import CLASSES, Recorder, assert_loss

trl = pytest.importorskip("trl")

import datasets  # noqa: E402
import tokenizers  # noqa: E402
import transformers  # noqa: E402

import kiln.trl  # noqa: E402
from kiln.transformers import BypassWarning, use_kiln_loss  # noqa: E402
from models import assert_same_gradients, gradients_of, make_batch, make_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::kiln.transformers.BypassWarning")

WORDS = ["<pad>", "<s>", "</s>", *(f"w{i}" for i in range(3, CLASSES))]
SAMPLING = {"max_completion_length": 5, "temperature": 0.8}
GROUPS = SAMPLING | {"num_generations": 2, "beta": 0.1}


def make_tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def make_dataset(*columns):
    generator = torch.Generator().manual_seed(0)

    def text(row):
        words = torch.randint(3, CLASSES, (2 + row % 3,), generator=generator)
        return " " + " ".join(WORDS[word] for word in words) + " "

    cell = {"label": lambda row: row % 2 == 0}
    return datasets.Dataset.from_dict({c: [*map(cell.get(c, text), range(8))] for c in columns})


def reward(completion_ids, **unused):
    return [float(sum(ids) % 7) for ids in completion_ids]


@pytest.fixture
def make_trainer(device, tmp_path):
    def make(name, kind="llama", patch=None, extras=None, home=trl, **settings):
        model = make_model(kind, device)
        # Trainers load their reference from where the model came from.
        model.save_pretrained(tmp_path / "model")
        model.config._name_or_path = str(tmp_path / "model")
        if patch is not None:
            use_kiln_loss(model, **patch)
        columns = {
            "SFT": ["prompt", "completion"],
            "DPO": ["prompt", "chosen", "rejected"],
            "ORPO": ["prompt", "chosen", "rejected"],
            "KTO": ["prompt", "completion", "label"],
        }.get(name, ["prompt"])
        extras = dict(extras or {})
        if name in ("GRPO", "RLOO"):
            extras["reward_funcs"] = reward
        if name == "Distillation":
            extras["teacher_model"] = make_model("cohere", device, hidden_size=32, head_dim=16)
        config = getattr(home, name + "Config")(
            output_dir=tmp_path,
            use_cpu=device == "cpu",
            bf16=False,
            gradient_checkpointing=False,
            max_steps=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            optim="sgd",
            learning_rate=0.1,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **settings,
        )
        return getattr(home, name + "Trainer")(
            model=model,
            args=config,
            train_dataset=make_dataset(*columns),
            processing_class=make_tokenizer(),
            **extras,
        )

    return make


def logs_of(trainer):
    """All but the timings."""
    timings = ("time", "per_second", "perf", "mfu")
    return {
        (step, name): value
        for step, log in enumerate(trainer.state.log_history)
        for name, value in log.items()
        if value is not None and not math.isnan(value) and not any(t in name for t in timings)
    }


def count_calls():
    counters = kiln.get_runtime().counters()
    return counters.hits + counters.misses + counters.disk_hits


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("SFT", "gemma2", {}),
        ("SFT", "llama", {"label_smoothing_factor": 0.1}),
        ("SFT", "llama", {"loss_type": "dft"}),
        ("DPO", "cohere", {"use_weighting": True}),
        ("KTO", "llama", {}),
        ("RLOO", "llama", GROUPS),
        ("GRPO", "llama", GROUPS | {"entropy_coef": 0.01}),
        ("Distillation", "gemma2", SAMPLING | {"beta": 0.5}),
    ],
)
def test_losses_metrics_and_weights_are_unchanged(make_trainer, name, kind, settings):
    before = count_calls()
    theirs = make_trainer(name, kind, **settings)
    theirs.train()
    assert count_calls() == before
    with kiln.trl.enable():
        ours = make_trainer(name, kind, patch={"workspace_bytes": 1 << 24}, **settings)
        ours.train()
    assert count_calls() >= before + 4
    assert logs_of(ours) == pytest.approx(logs_of(theirs), rel=1e-4, abs=1e-5)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())
    start = make_model(kind, ours.model.device).lm_head.weight
    assert not torch.allclose(ours.model.lm_head.weight, start, atol=1e-4)


def test_a_samplers_set_and_scored_classes(device):
    batch = make_batch(device)
    others = (batch["input_ids"][..., None] + torch.arange(4, device=device)) % CLASSES
    others[:, ::2, -1] = -1
    outputs = ("log_probs", "entropy")
    results = []
    for enabled in (False, True):
        model = make_model("llama", device)
        with kiln.trl.enable():
            if not enabled:
                kiln.trl.disable()
            trl.trainer.utils.add_fused_lm_head(model, 0.7, outputs=outputs)
            with Recorder() as recorder:
                output = model(**batch, fused_lm_head=True, support_ids=others, score_ids=others)
        assert bool(recorder.calls) == enabled
        values = torch.dstack([output.log_probs, output.entropy, output.score_log_probs])
        values.sin().sum().backward()
        results.append((values, gradients_of(model)))
    assert_loss(results[1][0], results[0][0])
    assert_same_gradients(results[1][1], results[0][1])


def test_sft_takes_a_z_loss_and_others_refuse_it(make_trainer):
    with kiln.trl.enable():
        trainer = make_trainer("SFT", patch={"z_loss": 0.1})
        batch = make_batch(trainer.model.device) | {"attention_mask": torch.ones(2, 6).long()}
        batch = trainer._prepare_inputs(batch)
        expected = use_kiln_loss(make_model("llama", trainer.model.device), z_loss=0.1)(
            **batch
        ).loss
        assert_loss(trainer.compute_loss(trainer.model, batch), expected)
        for name, settings in (("DPO", {}), ("Distillation", SAMPLING)):
            with pytest.raises(kiln.ArgumentError, match="use_kiln_loss has z_loss, but"):
                make_trainer(name, patch={"z_loss": 0.1}, **settings).train()


def test_whatever_is_not_served_is_named(make_trainer, monkeypatch):
    early = make_trainer("SFT")
    with kiln.trl.enable():
        with pytest.raises(BypassWarning, match="SFTTrainer .* made after enable"):
            early.train()
        own_loss = {"compute_loss_func": lambda outputs, *_, **__: outputs.logits.mean()}
        with pytest.raises(BypassWarning, match="compute_loss_func takes the logits"):
            make_trainer("SFT", extras=own_loss).train()
        custom = make_trainer("SFT")
        custom.compute_loss = lambda model, inputs, **_: model(inputs["input_ids"]).logits.mean()
        with pytest.raises(BypassWarning, match="SFTTrainer trains without Kiln"):
            custom.train()
        monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
        with pytest.raises(BypassWarning, match="ORPOTrainer trains without Kiln"):
            make_trainer("ORPO", home=importlib.import_module("trl.experimental.orpo")).train()
    with pytest.raises(BypassWarning, match=r"need kiln.trl.enable\(\)"):
        make_trainer("SFT", patch={"z_loss": 0.1}).train()
    monkeypatch.setattr(trl, "__version__", "0.19.1")
    with pytest.raises(kiln.Error, match="serves TRL 1.20 and 1.21, and not 0.19.1"):
        kiln.trl.enable()
