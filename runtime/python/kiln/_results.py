# Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """How Python allocates an output."""

    # "rows" has a value for each row, and "reduced" has just one unless the reduction is none.
    # "gradient" has the shape and type of the argument that it `needs`.
    shape: str
    dtype: str = "float32"
    width: int | str = 0  # A further dimension: a number, "top_k", or the array that has it last.
    shard_width: int = 0  # What replaces that if there is a class_start.
    needs: str = ""  # The argument that it cannot be computed without.
    comes_with: tuple[str, ...] = ()  # The arguments and outputs that C takes only with this one.


RESULTS = {
    "cross_entropy": {
        "loss": Result(shape="reduced", needs="target", comes_with=("target",)),
        "grad_logits": Result(shape="gradient", needs="logits"),
        "lse": Result(shape="rows"),
        "statistics": Result(shape="rows", width=2, shard_width=3),
        "entropy": Result(shape="rows", comes_with=("grad_entropy",)),
        "argmax": Result(shape="rows", dtype="int64"),
        "rank": Result(shape="rows", dtype="int64"),
        "top_classes": Result(
            shape="rows", dtype="int64", width="top_k", needs="top_k", comes_with=("top_log_probs",)
        ),
        "top_log_probs": Result(
            shape="rows", width="top_k", needs="top_k", comes_with=("top_classes",)
        ),
        "given_log_probs": Result(
            shape="rows",
            width="given_classes",
            needs="given_classes",
            comes_with=("given_classes",),
        ),
    },
    "linear_cross_entropy": {
        "loss": Result(shape="reduced", needs="target", comes_with=("target",)),
        "grad_input": Result(shape="gradient", needs="input"),
        "grad_linear_weight": Result(shape="gradient", needs="linear_weight"),
        "grad_linear_bias": Result(shape="gradient", needs="linear_bias"),
        "lse": Result(shape="rows"),
        "statistics": Result(shape="rows", width=4),
        "entropy": Result(shape="rows", comes_with=("grad_entropy",)),
        "argmax": Result(shape="rows", dtype="int64"),
        "accuracy": Result(shape="reduced"),
        "rank": Result(shape="rows", dtype="int64"),
        "top_classes": Result(
            shape="rows", dtype="int64", width="top_k", needs="top_k", comes_with=("top_log_probs",)
        ),
        "top_log_probs": Result(
            shape="rows", width="top_k", needs="top_k", comes_with=("top_classes",)
        ),
        "given_log_probs": Result(
            shape="rows",
            width="given_classes",
            needs="given_classes",
            comes_with=("given_classes",),
        ),
        "mean_logit": Result(shape="rows"),
        "log_sum_sq_probs": Result(shape="rows"),
    },
    "linear_divergence": {
        "loss": Result(shape="reduced", comes_with=("input",)),
        "entropy": Result(shape="rows"),
        "grad_input": Result(shape="gradient", needs="input"),
        "grad_linear_weight": Result(shape="gradient", needs="linear_weight"),
        "grad_linear_bias": Result(shape="gradient", needs="linear_bias"),
    },
}
