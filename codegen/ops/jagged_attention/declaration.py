from tools.schema.language import (
    FLAG,
    INT,
    JAGGED,
    OPERANDS,
    OPTIONAL_FLOAT,
    OPTIONAL_INT,
    OUTPUT,
    SAVED,
    TENSOR,
    TEXT,
    Declaration,
    Enum,
    Field,
    Header,
    Macro,
    Operator,
    Workspace,
)

ACTIVATION = Enum("activation", ["softmax", "silu"], "What makes weights of the scores.")

ATTENTION = Operator(
    name="jagged_attention",
    header=Header("attention", "The part of kiln.h that docs/attention.md describes.", ["jagged"]),
    macros=[Macro("KILN_MAX_CAPTURES 8")],
    help="""Attention along the ragged axis, within each segment. Each tensor may also be
        [B, H, j, ...], or, if all are, have no axis of heads. Those with the queries' j have the
        very offsets and lengths that `query` has, and the others those of `key`.""",
    fields=[
        Field("query", JAGGED, "[B, j, H, E] fp16, bf16 or fp32, with E at most 256."),
        Field("key", JAGGED, "[B, j, G, E] of that type, where G divides H."),
        Field("value", JAGGED, "[B, j, G, Ev], with Ev at most 256."),
        Field(
            "scale",
            OPTIONAL_FLOAT,
            "Of the scores. NULL means 1 / sqrt(E).",
            option="of the scores; by default 1 / sqrt(head size)",
        ),
        "Query i is level with key i, or with align_bottom_right the last query with the last key.",
        Field(
            "is_causal", FLAG, "A query sees no key after that.", option="a query sees no later key"
        ),
        Field(
            "align_bottom_right",
            FLAG,
            option="the last query is level with the last key, not the first with the first",
        ),
        Field(
            "window_left",
            OPTIONAL_INT,
            "It sees at most so many keys before that,",
            option="the most earlier keys that a query sees",
        ),
        Field("window_right", OPTIONAL_INT, "and so many after.", option="the most later ones"),
        "",
        Field("activation", ACTIVATION, option="what makes weights of the scores: softmax or silu"),
        Field("output_scale", OPTIONAL_FLOAT, "NULL means 1.", option="a factor of the output"),
        "",
        Field("dropout_p", OPTIONAL_FLOAT, option="the chance that a weight is dropped"),
        Field("seed", INT, option="of the dropout"),
        Field("seed_offset", INT, option="likewise"),
        Field("random_state", TENSOR, "[2] int64, which takes the place of those two."),
        "",
        Field(
            "score_mod",
            TEXT,
            "Expressions, as in docs/expressions.md.",
            option="an expression that replaces each score; it may name any tensor of the file",
        ),
        Field("mask_mod", TEXT, option="an expression that says which scores count, likewise"),
        Field("captures", OPERANDS, "The dense tensors and numbers that they name."),
        "",
        Field("grad_output", JAGGED),
        Field("grad_lse", JAGGED, "Optional."),
        "",
        Field("out", JAGGED, "[B, j, H, Ev]", SAVED),
        Field("lse", JAGGED, "[B, j, H] fp32, for a softmax. Optional.", OUTPUT),
        Field(
            "statistics", JAGGED, "[B, j, H, 2] fp32, opaque, for a softmax's backward call.", SAVED
        ),
        Field("grad_query", JAGGED, use=OUTPUT),
        Field("grad_key", JAGGED, use=OUTPUT),
        Field("grad_value", JAGGED, use=OUTPUT),
        Field(
            "grad_captures",
            OPERANDS,
            "Contiguous fp32, each with its capture's name and shape.",
            OUTPUT,
        ),
        "",
        Field(
            "sinks", TENSOR, "[H] fp32, contiguous: a logit that joins the softmax, with no value."
        ),
        Field("grad_sinks", TENSOR, "Like `sinks`.", OUTPUT),
        Field(
            "nondeterministic",
            FLAG,
            "grad_query may be summed in any order.",
            option="grad_query may be summed in any order",
        ),
        """With a page table, `key` and `value` are dense, [pages, page size, G, ...], and there is
        no backward call. The page size is a power of two from 16.""",
        Field("page_table", TENSOR, "[B, P] int32 or int64: each segment's pages, in order."),
        Field("kv_lengths", TENSOR, "[B] int32 or int64, contiguous: its number of keys."),
    ],
    backward="""Writes the gradients that are given. It takes the forward call's inputs and options,
        and for a softmax reads `out` and `statistics`.""",
    workspace=Workspace.BY_DIRECTION,
)

DECLARATION = Declaration([ATTENTION])
