from tools.schema.language import (
    OPTIONAL_FLOAT,
    OUTPUT,
    SAVED,
    TENSOR,
    Declaration,
    Enum,
    Field,
    Header,
    Operator,
    Workspace,
)

FUNCTION = Enum(
    "row_function", ["softmax", "log_softmax", "layer_norm", "rms_norm"], "What is done to a row."
)

NORMALIZE = Operator(
    name="normalize",
    header=Header("normalize", "The part of kiln.h that docs/normalize.md describes."),
    help="""A softmax or a norm along the last dimension, which has stride 1 in every tensor. Those
        with no other comment have the input's shape and type.""",
    fields=[
        Field("function", FUNCTION, option="softmax, log_softmax, layer_norm or rms_norm"),
        Field("input", TENSOR, "[..., N] fp16, bf16 or fp32, with N from 1 to 2^30."),
        Field("residual", TENSOR, "Optional. It is added to the input first."),
        Field(
            "weight", TENSOR, "[N] fp16, bf16 or fp32. Optional, and for a norm, as is the next."
        ),
        Field("bias", TENSOR, "[N], of the weight's type if there is one."),
        Field(
            "eps",
            OPTIONAL_FLOAT,
            "Added to a norm's variance. NULL means 1e-5.",
            option="added to a norm's variance; by default 1e-5",
        ),
        "",
        Field("grad_output", TENSOR),
        Field("grad_sum", TENSOR, "Optional."),
        "",
        Field(
            "out",
            TENSOR,
            "It may be the input itself, if a backward call will not need that.",
            SAVED,
        ),
        Field("sum", TENSOR, "input + residual. Optional. It may be the residual itself.", SAVED),
        Field(
            "statistics", TENSOR, "[..., 2] fp32, contiguous, for a norm's backward call.", SAVED
        ),
        Field("grad_input", TENSOR, "It is the residual's gradient too.", OUTPUT),
        Field("grad_weight", TENSOR, "Optional, and like the weight.", OUTPUT),
        Field("grad_bias", TENSOR, "Optional, and like the bias.", OUTPUT),
    ],
    backward="""It takes the forward call's arguments. A softmax reads only `out` of them. A norm
        reads `statistics`, the weight, and `sum` if that is given, or else the input.""",
    workspace=Workspace.BY_DIRECTION,
)

DECLARATION = Declaration([NORMALIZE])
