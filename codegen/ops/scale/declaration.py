from tools.schema.language import OUTPUT, SCALAR, TENSOR, Declaration, Field, Header, Operator

SCALE = Operator(
    name="scale",
    header=Header(
        "scale",
        "The part of kiln.h that applies an upstream gradient to gradients computed ahead of it.",
    ),
    fields=[
        Field("input", TENSOR, "Contiguous fp16, bf16 or fp32, with at most 2^40 elements."),
        Field("factor", SCALAR, option="what to multiply by, unless a tensor has it"),
        Field("out", TENSOR, "Like the input, and may be the input itself.", OUTPUT),
    ],
    forward="""Enqueues out = factor * input, in fp32 and rounded once. A zero stays zero, even
        times NaN. In place, a factor of 1 moves no memory, even if it is on the device. It needs no
        workspace.""",
)

DECLARATION = Declaration([SCALE])
