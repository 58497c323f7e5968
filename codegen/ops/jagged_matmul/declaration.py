from tools.schema.language import (
    FLAG,
    JAGGED,
    OUTPUT,
    TENSOR,
    Declaration,
    Field,
    Header,
    Operator,
    Workspace,
)

MATMUL = Operator(
    name="jagged_matmul",
    header=Header("matmul", "The part of kiln.h that docs/matmul.md describes.", ["jagged"]),
    help="""Each segment's input x other. The last two axes are a matrix's, and the others
        broadcast. At least one operand is jagged, and all that are have the very same offsets and
        lengths. The result is jagged too, unless the ragged axis is the one that is contracted. All
        have one type: fp16, bf16 or fp32.""",
    fields=[
        Field("input", JAGGED, "[B, ..., M, K]"),
        Field("other", JAGGED, "[B, ..., K, N]"),
        Field(
            "transpose_input",
            FLAG,
            "It and its gradient have their last two axes the other way round.",
            option="swap the last two axes of the values",
        ),
        Field(
            "transpose_other", FLAG, "Likewise, as a linear layer's weight does.", option="likewise"
        ),
        Field("bias", TENSOR, "[N], for an `other` that is dense."),
        Field("grad_output", JAGGED),
        "",
        Field("out", JAGGED, "[B, ..., M, N]", OUTPUT),
        Field("grad_input", JAGGED, use=OUTPUT),
        Field("grad_other", JAGGED, use=OUTPUT),
        Field("grad_bias", TENSOR, use=OUTPUT),
        "",
        Field(
            "allow_tf32",
            FLAG,
            "cuBLAS may round fp32 operands to TF32.",
            option="cuBLAS may round fp32 operands to TF32",
        ),
    ],
    backward="Writes the gradients that are given, from the operands and grad_output.",
    workspace=Workspace.BY_DIRECTION,
    is_recorded_whole=True,
)

DECLARATION = Declaration([MATMUL])
