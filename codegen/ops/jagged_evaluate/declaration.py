from tools.schema.language import (
    DIMS,
    FLAG,
    JAGGED,
    NUMBER,
    OPERANDS,
    OPTIONAL_DOUBLE,
    OUTPUT,
    SAVED,
    TENSOR,
    TEXT,
    Declaration,
    Enum,
    Field,
    Header,
    Operator,
    Workspace,
)

HEADER = Header(
    "jagged",
    """The part of kiln.h that docs/jagged.md describes. jagged_arguments.h has the types of the
    fields.""",
    includes=["jagged_arguments", "losses"],
)

VALIDATE = Operator(
    name="jagged_validate",
    header=HEADER,
    fields=[Field("input", JAGGED)],
    forward="""Records a fault if the offsets or lengths are bad, as every other call does in
        passing.""",
    is_bare=True,
    is_recorded_whole=True,
)

COPY = Operator(
    name="jagged_copy",
    header=HEADER,
    help="Copies segment by segment. A dense side is padded: [B, ..., L, ...].",
    fields=[
        Field("input", JAGGED),
        Field("padding", NUMBER, "What follows each segment in a dense output, by default 0."),
        Field(
            "keep_holes", FLAG, "Leaves the output's holes as they are, instead of zeroing them."
        ),
        Field("out", JAGGED, use=OUTPUT),
    ],
    is_recorded_whole=True,
)

EVALUATE = Operator(
    name="jagged_evaluate",
    header=HEADER,
    help="An expression, as docs/expressions.md describes.",
    fields=[
        Field("expression", TEXT),
        Field("inputs", OPERANDS),
        Field("dims", DIMS, "The axes that the expression's reductions cover."),
        Field("keep_holes", FLAG),
        Field("outputs", OPERANDS, "With the inputs, at most KILN_MAX_OPERANDS.", OUTPUT),
        Field(
            "strict_subscripts", FLAG, "A negative one is a fault, and does not count from the end."
        ),
    ],
    workspace=Workspace.FIXED,
    is_recorded_whole=True,
)

REDUCE = Operator(
    name="jagged_reduce",
    header=HEADER,
    help="""A result has the input's shape, with `dims` left out or of extent 1. It is dense if they
        include the ragged axis, and otherwise has the input's structure.""",
    fields=[
        Field("input", JAGGED),
        Field("op", Enum("reducer", ["sum", "mean", "var", "prod", "min", "max", "any", "all"])),
        Field("dims", DIMS, "None means all."),
        Field("correction", OPTIONAL_DOUBLE, "Of the variance. NULL means 1."),
        Field("grad_output", JAGGED, "A result."),
        "",
        Field("out", JAGGED, "A result, of any type.", SAVED),
        Field("indices", JAGGED, "A result: where the minimum or maximum is, or -1.", SAVED),
        Field("grad_input", JAGGED, "Like the input.", OUTPUT),
    ],
    forward="Writes `out`, `indices` or both.",
    backward="""Writes grad_input. For a minimum or maximum it reads `indices`; with none it reads
        `out`, and shares the gradient among ties.""",
    workspace=Workspace.BY_DIRECTION,
    is_recorded_whole=True,
)

NORMALIZE = Operator(
    name="jagged_normalize",
    header=HEADER,
    help="Softmax and norms.",
    fields=[
        Field("input", JAGGED),
        Field("op", Enum("normalizer", ["softmax", "log_softmax", "layer_norm", "rms_norm"])),
        Field("dims", DIMS, "At least one."),
        Field("weight", TENSOR, "For the norms: shaped as the last regular axes."),
        Field("bias", TENSOR, "For layer norm: likewise."),
        Field("eps", OPTIONAL_DOUBLE, "For the norms. NULL means 1e-5."),
        Field("grad_output", JAGGED, "Like the input."),
        "",
        Field("out", JAGGED, "Like the input, and may be the input itself.", SAVED),
        Field(
            "mean", JAGGED, "Results as of kiln_jagged_reduce, for a norm's backward call.", SAVED
        ),
        Field("rstd", JAGGED, use=SAVED),
        Field("grad_input", JAGGED, use=OUTPUT),
        Field("grad_weight", TENSOR, use=OUTPUT),
        Field("grad_bias", TENSOR, use=OUTPUT),
    ],
    backward="""Writes the gradients that are given. A softmax reads `out`, and needs no input. A
        norm reads the input, weight and rstd, and layer norm the mean too.""",
    workspace=Workspace.BY_DIRECTION,
    is_recorded_whole=True,
)

DECLARATION = Declaration([VALIDATE, COPY, EVALUATE, REDUCE, NORMALIZE])
