from codegen.ops.cross_entropy.declaration import CROSS_ENTROPY
from codegen.ops.jagged_evaluate.declaration import HEADER
from codegen.ops.linear_cross_entropy.declaration import LINEAR_CROSS_ENTROPY
from tools.schema.language import (
    INT,
    OUTPUT,
    TENSOR,
    Declaration,
    Field,
    OneOf,
    Operator,
    Workspace,
)

LOSS = Operator(
    name="jagged_loss",
    header=HEADER,
    help="""A loss whose T rows, with a class index for each, are the values of a jagged tensor.
        Holes and the last `shift` rows of each segment are ignored. Every output of an ignored row
        is 0, or -1 for a class.""",
    fields=[
        Field("loss", OneOf([CROSS_ENTROPY, LINEAR_CROSS_ENTROPY]), "Set one of these two."),
        Field("offsets", TENSOR),
        Field("lengths", TENSOR),
        Field("shift", INT, "Row t of a segment predicts its target t + shift."),
        "Both are [B] fp32, and need KILN_REDUCTION_NONE.",
        Field("grad_segment_loss", TENSOR, "Takes the place of grad_output."),
        Field("segment_loss", TENSOR, "An output: the sum of each segment's losses.", OUTPUT),
    ],
    backward="",
    workspace=Workspace.RANGE,
    workspace_help="As kiln_linear_cross_entropy_workspace_bytes.",
)

DECLARATION = Declaration([LOSS])
