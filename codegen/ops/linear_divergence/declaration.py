from codegen.ops.linear_cross_entropy.declaration import LINEAR_CROSS_ENTROPY as LINEAR
from tools.schema.language import (
    OPTIONAL_FLOAT,
    OUTPUT,
    TENSOR,
    Declaration,
    Field,
    Operator,
    Result,
    Workspace,
)

LINEAR_DIVERGENCE = Operator(
    name="linear_divergence",
    header=LINEAR.header,
    help="""The divergence between the softmax of a student's linear layer and a teacher's, as
        docs/linear-divergence.md describes. Fields without a comment are as in
        kiln_linear_cross_entropy_args, and are the student's.""",
    fields=[
        "",
        LINEAR.copy("input"),
        LINEAR.copy("linear_weight", "[V, D]"),
        LINEAR.copy("linear_bias", "[V]"),
        Field("teacher_input", TENSOR, "[..., E], of any float type."),
        Field("teacher_linear_weight", TENSOR, "[V, E] of that type, or fp32."),
        Field("teacher_linear_bias", TENSOR, "[V]"),
        LINEAR.copy("target", "[...] int32 or int64. It only says which rows are ignored."),
        "",
        Field(
            "beta",
            OPTIONAL_FLOAT,
            "0 or NULL for forward KL, 1 for reverse KL, and between them Jensen-Shannon.",
            option="0 for forward KL, 1 for reverse KL, and between them Jensen-Shannon",
        ),
        Field(
            "temperature",
            OPTIONAL_FLOAT,
            "Divides both sides' logits, last.",
            option="divides both sides' logits",
        ),
        Field(
            "logit_scale",
            OPTIONAL_FLOAT,
            "Multiplies the logits, before softcap.",
            option="multiplies the student's logits, before softcap",
        ),
        Field("teacher_logit_scale", OPTIONAL_FLOAT, option="the same for the teacher"),
        LINEAR.copy("softcap"),
        Field("teacher_softcap", OPTIONAL_FLOAT, option="the same for the teacher"),
        *map(LINEAR.copy, ("reduction", "ignore_index", "valid_classes", "divisor", "shift")),
        *map(LINEAR.copy, ("grad_output", "accumulate")),
        "Outputs. The loss must be given.",
        LINEAR.copy("loss", result=Result("reduced", comes_with=("input",))),
        LINEAR.copy("entropy", use=OUTPUT, result=Result("rows")),
        *map(LINEAR.copy, ("grad_input", "grad_linear_weight", "grad_linear_bias")),
        "",
        LINEAR.copy("allow_tf32"),
    ],
    forward="""Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is
        0 and there is no workspace, it allocates the preferred size.""",
    workspace=Workspace.RANGE,
    workspace_help="""The least workspace that the call can use, and the size past which it gains
        little. Either pointer may be NULL.""",
    workspace_needs_runtime=False,
    is_method=True,
)

DECLARATION = Declaration([LINEAR_DIVERGENCE])
