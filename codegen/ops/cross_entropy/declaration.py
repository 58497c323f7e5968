from tools.schema.language import (
    FLAG,
    OPTIONAL_FLOAT,
    OPTIONAL_INT,
    OUTPUT,
    SAVED,
    SCALAR,
    TENSOR,
    Declaration,
    Enum,
    Field,
    Header,
    Macro,
    Operator,
    Result,
    Workspace,
)

HEADER = Header(
    "losses",
    "The part of kiln.h that docs/cross-entropy.md and docs/linear-cross-entropy.md describe.",
)

REDUCTION = Enum("reduction", ["mean", "sum", "none"])

_LOSS = Result("reduced", needs="target", comes_with=("target",))
_STATISTICS = Result("rows", width=2, shard_width=3)
_TOP_CLASSES = Result("rows", "int64", "top_k", needs="top_k", comes_with=("top_log_probs",))
_TOP_LOG_PROBS = Result("rows", width="top_k", needs="top_k", comes_with=("top_classes",))
_GIVEN = Result("rows", width="given_classes", needs="given_classes", comes_with=("given_classes",))

CROSS_ENTROPY = Operator(
    name="cross_entropy",
    header=HEADER,
    macros=[
        Macro(
            "KILN_SHARD_SUMMARY_WIDTH(k, G) (8 + 2 * (k) + (G))",
            "The last dimension of a shard's summary, with k top classes and G given ones.",
        )
    ],
    help='"..." stands for the leading dimensions of the logits, and V for their last.',
    fields=[
        "",
        Field("logits", TENSOR, "[..., V] fp16, bf16 or fp32."),
        Field("target", TENSOR, "[...] int32 or int64 classes, or [..., V] probabilities."),
        Field("weight", TENSOR, "[V] class weights."),
        Field("target_logit", TENSOR, "[...] or [..., K]; `logits` then holds partial lse values."),
        Field("given_classes", TENSOR, "[..., G] int32 or int64. -1 is padding."),
        "",
        Field("reduction", REDUCTION, option="mean, sum or none"),
        Field(
            "ignore_index",
            OPTIONAL_INT,
            "NULL means -100.",
            option="the target of rows that do not count",
            option_default=-100,
        ),
        Field(
            "label_smoothing", OPTIONAL_FLOAT, option="share of the target spread over all classes"
        ),
        Field("softcap", OPTIONAL_FLOAT, option="logits become softcap * tanh(logit / softcap)"),
        Field(
            "temperature",
            SCALAR,
            "One, or one for each row. Applied after softcap.",
            option="divides the logits, after softcap",
        ),
        Field("z_loss", OPTIONAL_FLOAT, option="adds z_loss * lse^2 to each row's loss"),
        Field(
            "valid_classes",
            OPTIONAL_INT,
            "Columns from this one on are padding.",
            option="classes from this one on are padding",
        ),
        Field(
            "divisor",
            SCALAR,
            "Replaces the divisor of a mean.",
            option="replaces the divisor of a mean",
        ),
        Field("grad_output", SCALAR, "One, or one for each row with KILN_REDUCTION_NONE."),
        Field("batch_invariant", FLAG, option="a row's results do not depend on its batch"),
        "Outputs. All but grad_logits are contiguous, and fp32 unless marked.",
        Field("loss", TENSOR, "One element, or [...] with KILN_REDUCTION_NONE.", OUTPUT, _LOSS),
        Field(
            "grad_logits",
            TENSOR,
            "Like the logits, and may be the logits themselves.",
            OUTPUT,
            Result("gradient", needs="logits"),
        ),
        Field("lse", TENSOR, "[...]", OUTPUT, Result("rows")),
        Field(
            "statistics", TENSOR, "[..., 2], for kiln_cross_entropy_backward.", SAVED, _STATISTICS
        ),
        Field("entropy", TENSOR, "[...]", OUTPUT, Result("rows", comes_with=("grad_entropy",))),
        Field("argmax", TENSOR, "[...] int64", OUTPUT, Result("rows", "int64")),
        Field("rank", TENSOR, "[...] int64", OUTPUT, Result("rows", "int64")),
        Field("top_classes", TENSOR, "[..., k] int64, with k at most 256.", OUTPUT, _TOP_CLASSES),
        Field("top_log_probs", TENSOR, "[..., k]", OUTPUT, _TOP_LOG_PROBS),
        Field("given_log_probs", TENSOR, "[..., G]", OUTPUT, _GIVEN),
        """With class_start, the columns are one shard of the classes, and
        docs/vocabulary-parallelism.md applies. A forward call then writes shard_summary alone, or,
        once it is given shard_summaries, its other outputs. `statistics` is [..., 3].""",
        Field("class_start", OPTIONAL_INT),
        Field("shard_summary", TENSOR, "[..., KILN_SHARD_SUMMARY_WIDTH(k, G)] int32", OUTPUT),
        Field(
            "shard_summaries", TENSOR, "Those of all the shards, stacked along a first dimension."
        ),
    ],
    forward="Enqueues the work and returns.",
    backward="""Writes grad_logits alone. Takes the forward call's inputs and options, and reads
        `statistics`.""",
    workspace=Workspace.FIXED,
    workspace_help="The workspace that is enough for either call with these arguments.",
    workspace_needs_runtime=False,
    is_method=True,
)

DECLARATION = Declaration([CROSS_ENTROPY])
