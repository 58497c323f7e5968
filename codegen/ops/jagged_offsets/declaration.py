from codegen.ops.jagged_evaluate.declaration import HEADER
from tools.schema.language import OUTPUT, TENSOR, Declaration, Field, Operator, Workspace

OFFSETS = Operator(
    name="jagged_offsets",
    header=HEADER,
    fields=[
        Field("lengths", TENSOR, "[B] int32, int64 or bool."),
        Field("offsets", TENSOR, "The output: [B + 1] int32 or int64, from 0.", OUTPUT),
    ],
    workspace=Workspace.FIXED,
)

DECLARATION = Declaration([OFFSETS])
