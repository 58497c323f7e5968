"""What gradient filtering keeps, and the error that it makes, on a pretrained language model.

The text is the language reference that comes with Python. Nothing is timed, so the host target will
do; it takes some minutes for each sequence.
"""

import argparse
import functools
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kiln.torch
from harness import MIB, errors_of
from linear_cross_entropy import Problem

LENGTH = 512


def problem_of(name: str, sequences: int, device: str) -> Problem:
    """The last hidden states and the classifier, in bf16, for evenly spaced parts of the text."""
    model = AutoModelForCausalLM.from_pretrained(name)
    text = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    starts = torch.arange(sequences) * (len(tokens) // sequences)
    batch = tokens[starts[:, None] + torch.arange(LENGTH + 1)]
    with torch.no_grad():
        hidden = model.base_model(batch[:, :-1]).last_hidden_state.flatten(0, 1)
        weight = model.get_output_embeddings().weight
        hidden, weight = (tensor.to(device, torch.bfloat16) for tensor in (hidden, weight))
    return Problem(hidden, weight, batch[:, 1:].flatten().to(device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--sequences", type=int, default=16, help=f"of {LENGTH} tokens each")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()

    problem = problem_of(options.model, options.sequences, options.device)
    exact = problem.exact_gradients()
    print(f"{options.model}, {problem.shape}, loss {problem.exact_loss()[0]:.2f}")
    report = torch.empty(2, device=options.device)
    for name, threshold, budget in (
        ("filtered", "auto", None),
        ("filtered in 32 MiB", "auto", 32 * MIB),
        ("unfiltered", 0, None),
    ):
        loss = functools.partial(
            kiln.torch.linear_cross_entropy,
            filter_eps=threshold,
            filter_report=report,
            workspace_bytes=budget,
        )
        errors = " ".join(f"{error:.1e}" for error in errors_of(problem.gradients(loss)(), exact))
        print(f"{name:<20}kept {report[0]:.3f}  dropped {report[1]:.2g}  {errors}", flush=True)


if __name__ == "__main__":
    main()
