from codegen.ops.cross_entropy.declaration import CROSS_ENTROPY as LOSS
from tools.schema.language import (
    FLAG,
    INT,
    OPTIONAL_DTYPE,
    OPTIONAL_FLOAT,
    OUTPUT,
    SAVED,
    SCALAR,
    TENSOR,
    Declaration,
    Enum,
    Field,
    Macro,
    Operator,
    Result,
    Workspace,
)

ACC_POLICY = Enum(
    "acc_policy",
    ["auto", "accurate", "balanced", "compact"],
    """PyTorch's names. Sums are fp32 under all of them. KILN_ACC_COMPACT prefers a workspace of at
    most 1 GiB.""",
    prefix="acc",
)

LINEAR_CROSS_ENTROPY = Operator(
    name="linear_cross_entropy",
    header=LOSS.header,
    macros=[
        Macro(
            "KILN_FILTER_AUTO (-1.0F)",
            "A filter_eps of 2^-12 for bf16, 2^-15 for fp16 and 2^-28 for fp32.",
        )
    ],
    help="""Cross entropy of input x transposed linear_weight + linear_bias, whose logits are never
        whole in memory. "..." stands for the input's leading dimensions, "*" for a K-dimensional
        classifier's own (usually none), and S for the two together, less what `shift` removes.
        Fields without a comment are as in kiln_cross_entropy_args, with S for "...".""",
    fields=[
        "",
        Field("input", TENSOR, "[..., D] fp16, bf16 or fp32."),
        Field("linear_weight", TENSOR, "[V, *, D] of the input's type, or fp32."),
        Field("linear_bias", TENSOR, "[V, *]"),
        LOSS.field("target", "[..., *] classes, or [..., V, *] probabilities."),
        *LOSS.share("weight", "given_classes"),
        "",
        *LOSS.share("reduction", "ignore_index", "label_smoothing", "softcap", "temperature"),
        *LOSS.share("z_loss", "valid_classes", "divisor"),
        Field(
            "shift",
            INT,
            'Along the last of "...", row t predicts target t + shift.',
            option="row t of a sequence predicts target t + shift",
        ),
        Field(
            "token_scaling",
            FLAG,
            "Scales each loss by its target's probability, taken as a constant.",
            option="scale each loss by its target's probability",
        ),
        LOSS.field("batch_invariant"),
        "",
        LOSS.field("grad_output"),
        Field("grad_lse", SCALAR, "The upstream gradient of lse: one, or [S]."),
        Field("grad_entropy", SCALAR, "That of entropy, which must be given too."),
        Field("accumulate", FLAG, "Adds to grad_linear_weight and grad_linear_bias."),
        "",
        Field(
            "batch_chunk_size",
            INT,
            "The most rows at a time, rounded up to 64. 0 leaves it to Kiln.",
            option="the most rows at a time",
        ),
        Field("acc_policy", ACC_POLICY, option="auto, accurate, balanced or compact"),
        Field("acc_dtype", OPTIONAL_DTYPE, "fp32 or the input's type. It changes nothing."),
        "Outputs. Gradients have unit stride along D, and the rest are contiguous.",
        LOSS.field("loss"),
        Field("grad_input", TENSOR, "Like the input.", OUTPUT, Result("gradient", needs="input")),
        Field(
            "grad_linear_weight",
            TENSOR,
            "Its shape, and fp32 or the input's type.",
            OUTPUT,
            Result("gradient", needs="linear_weight"),
        ),
        Field(
            "grad_linear_bias",
            TENSOR,
            "Its shape, and any float type.",
            OUTPUT,
            Result("gradient", needs="linear_bias"),
        ),
        LOSS.field("lse"),
        LOSS.field(
            "statistics",
            "[S, 4], for kiln_linear_cross_entropy_backward.",
            result=Result("rows", width=4),
        ),
        LOSS.field("entropy", use=SAVED),
        LOSS.field("argmax"),
        Field(
            "accuracy",
            TENSOR,
            "Like the loss: the share of rows whose argmax is their target.",
            OUTPUT,
            Result("reduced"),
        ),
        *LOSS.share("rank", "top_classes", "top_log_probs"),
        LOSS.field("given_log_probs", use=SAVED),
        "",
        LOSS.field(
            "class_start", "With it, grad_input is fp32, for the caller to sum over shards."
        ),
        *LOSS.share("shard_summary", "shard_summaries"),
        """Gradients leave out the tiles whose probabilities are all under filter_eps, as
        docs/gradient-filtering.md describes. A call with no gradient passes over these.""",
        Field("filter_eps", OPTIONAL_FLOAT, "From 0 to 1, or KILN_FILTER_AUTO."),
        Field("exact_grad_input", FLAG, option="do not filter this gradient"),
        Field(
            "exact_grad_linear_weight",
            FLAG,
            "And the bias's.",
            option="do not filter this gradient, nor the bias's",
        ),
        Field(
            "filter_report",
            TENSOR,
            "[2]: the share of tiles kept, and a bound on the mass dropped.",
            OUTPUT,
        ),
        "",
        Field("grad_given_log_probs", TENSOR, "[S, G] fp32: the upstream gradient of those."),
        Field("mean_logit", TENSOR, "[S], after softcap and temperature.", OUTPUT, Result("rows")),
        Field("log_sum_sq_probs", TENSOR, "[S]: ln of the sum of p^2.", OUTPUT, Result("rows")),
        "",
        Field(
            "exponentials",
            TENSOR,
            """fp32, with one dimension of any size. A forward call with no gradients keeps in it
            the exponentials of as many rows as fit. A backward call may write over them, and saves
            a GEMM for those rows.""",
            SAVED,
        ),
        Field(
            "allow_tf32",
            FLAG,
            "cuBLAS may round fp32 operands to TF32.",
            option="cuBLAS may round fp32 operands to TF32",
        ),
    ],
    forward="""Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is
        0 and there is no workspace, it allocates the preferred size.""",
    backward="""Writes gradients alone, and can be repeated. Takes the forward call's inputs and
        options, and reads `statistics`. It reads `entropy` and `given_log_probs` if they have
        upstream gradients.""",
    workspace=Workspace.RANGE,
    workspace_help="""The least workspace that the forward or the backward call can use, and the
        size past which it gains little. Either pointer may be NULL.""",
    workspace_needs_runtime=False,
    is_method=True,
)

DECLARATION = Declaration([LINEAR_CROSS_ENTROPY])
