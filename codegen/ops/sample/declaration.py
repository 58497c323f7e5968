from tools.schema.language import (
    FLAG,
    INT,
    OPTIONAL_FLOAT,
    OPTIONAL_INT,
    OUTPUT,
    SCALAR,
    TENSOR,
    Declaration,
    Field,
    Header,
    Operator,
    Workspace,
)

_FORWARD = """Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is
    0 and there is no workspace, it allocates the preferred size."""
_WORKSPACE = """The least workspace that the call can use, and the size past which it gains little.
    Either pointer may be NULL."""

SAMPLE = Operator(
    name="sample",
    header=Header("sample", "The part of kiln.h that docs/sampling.md describes."),
    help="""Draws a class for each of M rows. The options are in the order in which they apply. A
        setting's tensor has one element, or one for each row.""",
    fields=[
        Field("logits", TENSOR, "[M, V] fp16, bf16 or fp32, with stride 1 along V."),
        Field(
            "valid_classes",
            OPTIONAL_INT,
            "Columns from this one on are padding.",
            option="classes from this one on are padding",
        ),
        Field("softcap", OPTIONAL_FLOAT, option="logits become softcap * tanh(logit / softcap)"),
        Field("penalty_classes", TENSOR, "[M, P] int32 or int64, contiguous. -1 is padding."),
        Field("penalty_factors", TENSOR, "[M, P] fp32. Divides a logit above 0, or multiplies."),
        Field("penalty_addends", TENSOR, "[M, P] fp32. Is then added."),
        Field("allowed", TENSOR, "[M, ceil(V / 32)] int32: bit c % 32 of word c / 32 is class c."),
        Field("temperature", SCALAR, "0 is greedy.", option="divides the logits; 0 is greedy"),
        Field("top_k", INT, "0 or less keeps all.", option="keeps so many of the best classes"),
        Field("row_top_k", TENSOR, "int32 or int64, in its place."),
        Field(
            "top_p", SCALAR, option="keeps the fewest of those whose share of the mass reaches this"
        ),
        Field("min_p", SCALAR, option="keeps classes at least this likely, relative to the best"),
        "Rows with the same seed and offset get the same noise.",
        Field("seed", INT, option="of the noise"),
        Field("row_seed", TENSOR, "int32 or int64, in its place."),
        Field("seed_offset", INT, option="likewise"),
        Field("row_seed_offset", TENSOR, "Likewise."),
        "",
        Field(
            "batch_invariant",
            FLAG,
            "log_prob is minus the batch-invariant loss, bit for bit.",
            option="log_prob is minus the batch-invariant loss, bit for bit",
        ),
        Field(
            "class_start",
            OPTIONAL_INT,
            "The columns are a shard of the classes, from this one.",
            option="the columns are a shard of the classes, from this one",
        ),
        "Outputs. They are contiguous, and all but the first are optional.",
        Field("token", TENSOR, "[M] int64", OUTPUT),
        Field("log_prob", TENSOR, "[M] fp32, before top_k, top_p and min_p.", OUTPUT),
        Field("top_classes", TENSOR, "[M, n] int64, with n at most 256.", OUTPUT),
        Field("top_log_probs", TENSOR, "[M, n] fp32", OUTPUT),
        Field("lse", TENSOR, "[M] fp32", OUTPUT),
        Field("score", TENSOR, "[M] fp32. The shard with the highest has the token.", OUTPUT),
    ],
    forward=_FORWARD,
    workspace=Workspace.RANGE,
    workspace_help=_WORKSPACE,
)

LINEAR_SAMPLE = Operator(
    name="linear_sample",
    header=SAMPLE.header,
    help="""The same for the logits input * linear_weight^T + linear_bias. The rows of both matrices
        start at multiples of 16 bytes. Other fields are as in kiln_sample_args.""",
    fields=[
        Field("input", TENSOR, "[M, D] fp16, bf16 or fp32."),
        Field("linear_weight", TENSOR, "[V, D] of that type."),
        Field("linear_bias", TENSOR, "[V] of any float type, contiguous. Optional."),
        *SAMPLE.share(*(field.name for field in SAMPLE.members[1:])),
    ],
    forward=_FORWARD,
    workspace=Workspace.RANGE,
    workspace_help=_WORKSPACE,
)

DECLARATION = Declaration([SAMPLE, LINEAR_SAMPLE])
