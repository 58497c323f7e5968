"""The one list of operators. Each has a folder of its name under codegen/ops and runtime/ops."""

# In the order of the command's help.
OPERATORS = [
    "cross_entropy",
    "linear_cross_entropy",
    "linear_divergence",
    "normalize",
    "sample",
    "scale",
    "jagged_evaluate",
    "jagged_offsets",
    "jagged_matmul",
    "jagged_attention",
    "jagged_loss",
]
