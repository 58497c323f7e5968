"""What gradient filtering keeps, and the error that it makes, on a pretrained language model.

`save` runs the model on the CPU over the Python language reference that comes with Python, and
needs transformers. `measure` reads what that wrote, and needs a GPU.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch

import harness
import report
from filtering import filtering_case
from linear_cross_entropy import Problem

SEQUENCES, LENGTH = 16, 512


def save(name: str, file: Path) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name)
    text = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    starts = torch.arange(SEQUENCES) * (len(tokens) // SEQUENCES)
    batch = tokens[starts[:, None] + torch.arange(LENGTH + 1)]
    with torch.no_grad():
        hidden = model.base_model(batch[:, :-1]).last_hidden_state.flatten(0, 1)
        weight = model.get_output_embeddings().weight
        torch.save((hidden.bfloat16(), weight.bfloat16(), batch[:, 1:].flatten()), file)


def measure(file: Path) -> None:
    problem = Problem(*torch.load(file, "cuda"))
    print(report.table(harness.measure(filtering_case("a pretrained model", problem))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("save", "measure"))
    parser.add_argument("file", type=Path, help="for the hidden states, classifier and targets")
    parser.add_argument("--model", default="openai-community/gpt2")
    options = parser.parse_args()
    save(options.model, options.file) if options.action == "save" else measure(options.file)


if __name__ == "__main__":
    main()
