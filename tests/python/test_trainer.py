"""transformers' Trainer, with and without use_kiln_loss."""

import contextlib

import pytest
import torch

import kiln.torch
from reference import Recorder

transformers = pytest.importorskip("transformers")

from kiln.transformers import BypassWarning, use_kiln_loss  # noqa: E402
from models import make_batch, make_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::kiln.transformers.BypassWarning")


def rows_of(*batches):
    return [{key: batch[key][i] for key in batch} for batch in batches for i in range(2)]


@pytest.fixture
def make_trainer(device, tmp_path):
    def make(model, rows=None, settings=None, **extras):
        rows = rows or rows_of(*(make_batch("cpu", seed) for seed in range(4)))
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=device == "cpu",
            max_steps=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            optim="sgd",
            learning_rate=0.1,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            **(settings or {}),
        )
        return transformers.Trainer(model, arguments, None, rows, rows, **extras)

    return make


def operators_in(run):
    with Recorder() as recorder:
        result = run()
    return result, {op.name() for op, _ in recorder.calls}


@pytest.mark.parametrize("settings", [{}, {"label_smoothing_factor": 0.1}])
def test_training_and_evaluation_form_no_logits(device, make_trainer, settings):
    models = use_kiln_loss(make_model("llama", device)), make_model("llama", device)
    ours, theirs = (make_trainer(model, settings=settings) for model in models)
    for run in (
        lambda trainer: trainer.train()[1],
        lambda trainer: trainer.evaluate()["eval_loss"],
    ):
        loss, operators = operators_in(lambda: run(ours))  # noqa: B023
        assert operators == {"kiln::linear_cross_entropy"}
        assert loss == pytest.approx(run(theirs), rel=1e-5)
    torch.testing.assert_close(*(model.state_dict() for model in models))


def test_metrics_are_logged_and_logits_reach_compute_metrics(device, make_trainer):
    def compute_metrics(prediction):
        logits, labels = (torch.tensor(each) for each in prediction)
        entropy = torch.distributions.Categorical(logits=logits[:, :-1]).entropy()
        return {"expected": entropy[labels[:, 1:] >= 0].mean().item()}

    model = use_kiln_loss(make_model("llama", device), metrics=True)
    trainer = make_trainer(model, compute_metrics=compute_metrics)
    trainer.train()
    assert {"entropy", "mean_token_accuracy"} <= set(trainer.state.log_history[0])
    results = trainer.evaluate()
    assert results["eval_entropy"] == pytest.approx(results["eval_expected"], rel=1e-5)


def test_a_loss_function_of_the_users_is_reported(device, make_trainer):
    model = use_kiln_loss(make_model("llama", device), z_loss=0.1)
    trainer = make_trainer(model, compute_loss_func=lambda outputs, *_, **__: outputs.logits.mean())
    with pytest.warns(BypassWarning, match="compute_loss_func"):
        trainer.train()


def test_two_smoothings_must_agree(device, make_trainer):
    model = use_kiln_loss(make_model("llama", device), label_smoothing=0.2)
    with pytest.raises(kiln.ArgumentError, match="label_smoothing=0.2, but label_smoothing_factor"):
        make_trainer(model, settings={"label_smoothing_factor": 0.1}).train()


def test_a_bad_label_stops_the_trainer(device, make_trainer):
    batch = make_batch("cpu")
    batch["labels"][0, 3] = -1
    trainer = make_trainer(use_kiln_loss(make_model("llama", device)), rows_of(batch))
    with pytest.raises(kiln.BadDataError, match="target is -1 in row"):
        trainer.train()
    with contextlib.suppress(kiln.BadDataError):  # Kernels that were still running may report it.
        kiln.torch.check_faults(device)
