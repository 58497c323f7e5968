// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
#include <array>

#include "kiln.h"
#include "runtime/python/native/function.h"

namespace kiln::python {

// An unnamed namespace would hide the other overloads.

static void read(Reader& reader, PyObject* value, kiln_reduction& field) {
  constexpr std::array kNames = {"mean", "sum", "none"};
  field = static_cast<kiln_reduction>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_acc_policy& field) {
  constexpr std::array kNames = {"auto", "accurate", "balanced", "compact"};
  field = static_cast<kiln_acc_policy>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_row_function& field) {
  constexpr std::array kNames = {"softmax", "log_softmax", "layer_norm", "rms_norm"};
  field = static_cast<kiln_row_function>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_reducer& field) {
  constexpr std::array kNames = {"sum", "mean", "var", "prod", "min", "max", "any", "all"};
  field = static_cast<kiln_reducer>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_normalizer& field) {
  constexpr std::array kNames = {"softmax", "log_softmax", "layer_norm", "rms_norm"};
  field = static_cast<kiln_normalizer>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_activation& field) {
  constexpr std::array kNames = {"softmax", "silu"};
  field = static_cast<kiln_activation>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_cross_entropy_args& field) {
  field = read_struct<kiln_cross_entropy_args>(reader, "cross_entropy",
                                               function_named("cross_entropy").fields, value);
}

static void read(Reader& reader, PyObject* value, kiln_linear_cross_entropy_args& field) {
  field = read_struct<kiln_linear_cross_entropy_args>(
      reader, "linear_cross_entropy", function_named("linear_cross_entropy").fields, value);
}

std::vector<Function> declared_functions() {
  std::vector<Function> functions;
  {
    using Args = kiln_cross_entropy_args;
    const Fields fields = {
        KILN_FIELD(Args, logits, kInput),           KILN_FIELD(Args, target, kInput),
        KILN_FIELD(Args, weight, kInput),           KILN_FIELD(Args, target_logit, kInput),
        KILN_FIELD(Args, given_classes, kInput),    KILN_FIELD(Args, reduction, kInput),
        KILN_FIELD(Args, ignore_index, kInput),     KILN_FIELD(Args, label_smoothing, kInput),
        KILN_FIELD(Args, softcap, kInput),          KILN_FIELD(Args, temperature, kInput),
        KILN_FIELD(Args, z_loss, kInput),           KILN_FIELD(Args, valid_classes, kInput),
        KILN_FIELD(Args, divisor, kInput),          KILN_FIELD(Args, grad_output, kInput),
        KILN_FIELD(Args, batch_invariant, kInput),  KILN_FIELD(Args, loss, kOutput),
        KILN_FIELD(Args, grad_logits, kOutput),     KILN_FIELD(Args, lse, kOutput),
        KILN_FIELD(Args, statistics, kSaved),       KILN_FIELD(Args, entropy, kOutput),
        KILN_FIELD(Args, argmax, kOutput),          KILN_FIELD(Args, rank, kOutput),
        KILN_FIELD(Args, top_classes, kOutput),     KILN_FIELD(Args, top_log_probs, kOutput),
        KILN_FIELD(Args, given_log_probs, kOutput), KILN_FIELD(Args, class_start, kInput),
        KILN_FIELD(Args, shard_summary, kOutput),   KILN_FIELD(Args, shard_summaries, kInput),
    };
    functions.emplace_back("cross_entropy", fields, kiln_cross_entropy,
                           kiln_cross_entropy_workspace_bytes);
    functions.emplace_back("cross_entropy_backward", fields, kiln_cross_entropy_backward,
                           kiln_cross_entropy_workspace_bytes);
  }
  {
    using Args = kiln_linear_cross_entropy_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, linear_weight, kInput),
        KILN_FIELD(Args, linear_bias, kInput),
        KILN_FIELD(Args, target, kInput),
        KILN_FIELD(Args, weight, kInput),
        KILN_FIELD(Args, given_classes, kInput),
        KILN_FIELD(Args, reduction, kInput),
        KILN_FIELD(Args, ignore_index, kInput),
        KILN_FIELD(Args, label_smoothing, kInput),
        KILN_FIELD(Args, softcap, kInput),
        KILN_FIELD(Args, temperature, kInput),
        KILN_FIELD(Args, z_loss, kInput),
        KILN_FIELD(Args, valid_classes, kInput),
        KILN_FIELD(Args, divisor, kInput),
        KILN_FIELD(Args, shift, kInput),
        KILN_FIELD(Args, token_scaling, kInput),
        KILN_FIELD(Args, batch_invariant, kInput),
        KILN_FIELD(Args, grad_output, kInput),
        KILN_FIELD(Args, grad_lse, kInput),
        KILN_FIELD(Args, grad_entropy, kInput),
        KILN_FIELD(Args, accumulate, kInput),
        KILN_FIELD(Args, batch_chunk_size, kInput),
        KILN_FIELD(Args, acc_policy, kInput),
        KILN_FIELD(Args, acc_dtype, kInput),
        KILN_FIELD(Args, loss, kOutput),
        KILN_FIELD(Args, grad_input, kOutput),
        KILN_FIELD(Args, grad_linear_weight, kOutput),
        KILN_FIELD(Args, grad_linear_bias, kOutput),
        KILN_FIELD(Args, lse, kOutput),
        KILN_FIELD(Args, statistics, kSaved),
        KILN_FIELD(Args, entropy, kSaved),
        KILN_FIELD(Args, argmax, kOutput),
        KILN_FIELD(Args, accuracy, kOutput),
        KILN_FIELD(Args, rank, kOutput),
        KILN_FIELD(Args, top_classes, kOutput),
        KILN_FIELD(Args, top_log_probs, kOutput),
        KILN_FIELD(Args, given_log_probs, kSaved),
        KILN_FIELD(Args, class_start, kInput),
        KILN_FIELD(Args, shard_summary, kOutput),
        KILN_FIELD(Args, shard_summaries, kInput),
        KILN_FIELD(Args, filter_eps, kInput),
        KILN_FIELD(Args, exact_grad_input, kInput),
        KILN_FIELD(Args, exact_grad_linear_weight, kInput),
        KILN_FIELD(Args, filter_report, kOutput),
        KILN_FIELD(Args, grad_given_log_probs, kInput),
        KILN_FIELD(Args, mean_logit, kOutput),
        KILN_FIELD(Args, log_sum_sq_probs, kOutput),
        KILN_FIELD(Args, exponentials, kSaved),
        KILN_FIELD(Args, allow_tf32, kInput),
    };
    functions.emplace_back("linear_cross_entropy", fields, kiln_linear_cross_entropy,
                           kiln_linear_cross_entropy_workspace_bytes);
    functions.emplace_back("linear_cross_entropy_backward", fields,
                           kiln_linear_cross_entropy_backward,
                           kiln_linear_cross_entropy_workspace_bytes);
  }
  {
    using Args = kiln_linear_divergence_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, linear_weight, kInput),
        KILN_FIELD(Args, linear_bias, kInput),
        KILN_FIELD(Args, teacher_input, kInput),
        KILN_FIELD(Args, teacher_linear_weight, kInput),
        KILN_FIELD(Args, teacher_linear_bias, kInput),
        KILN_FIELD(Args, target, kInput),
        KILN_FIELD(Args, beta, kInput),
        KILN_FIELD(Args, temperature, kInput),
        KILN_FIELD(Args, logit_scale, kInput),
        KILN_FIELD(Args, teacher_logit_scale, kInput),
        KILN_FIELD(Args, softcap, kInput),
        KILN_FIELD(Args, teacher_softcap, kInput),
        KILN_FIELD(Args, reduction, kInput),
        KILN_FIELD(Args, ignore_index, kInput),
        KILN_FIELD(Args, valid_classes, kInput),
        KILN_FIELD(Args, divisor, kInput),
        KILN_FIELD(Args, shift, kInput),
        KILN_FIELD(Args, grad_output, kInput),
        KILN_FIELD(Args, accumulate, kInput),
        KILN_FIELD(Args, loss, kOutput),
        KILN_FIELD(Args, entropy, kOutput),
        KILN_FIELD(Args, grad_input, kOutput),
        KILN_FIELD(Args, grad_linear_weight, kOutput),
        KILN_FIELD(Args, grad_linear_bias, kOutput),
        KILN_FIELD(Args, allow_tf32, kInput),
    };
    functions.emplace_back("linear_divergence", fields, kiln_linear_divergence,
                           kiln_linear_divergence_workspace_bytes);
  }
  {
    using Args = kiln_normalize_args;
    const Fields fields = {
        KILN_FIELD(Args, function, kInput),     KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, residual, kInput),     KILN_FIELD(Args, weight, kInput),
        KILN_FIELD(Args, bias, kInput),         KILN_FIELD(Args, eps, kInput),
        KILN_FIELD(Args, grad_output, kInput),  KILN_FIELD(Args, grad_sum, kInput),
        KILN_FIELD(Args, out, kSaved),          KILN_FIELD(Args, sum, kSaved),
        KILN_FIELD(Args, statistics, kSaved),   KILN_FIELD(Args, grad_input, kOutput),
        KILN_FIELD(Args, grad_weight, kOutput), KILN_FIELD(Args, grad_bias, kOutput),
    };
    functions.emplace_back("normalize", fields, kiln_normalize, kiln_normalize_workspace_bytes);
    functions.emplace_back("normalize_backward", fields, kiln_normalize_backward,
                           kiln_normalize_workspace_bytes);
  }
  {
    using Args = kiln_sample_args;
    const Fields fields = {
        KILN_FIELD(Args, logits, kInput),
        KILN_FIELD(Args, valid_classes, kInput),
        KILN_FIELD(Args, softcap, kInput),
        KILN_FIELD(Args, penalty_classes, kInput),
        KILN_FIELD(Args, penalty_factors, kInput),
        KILN_FIELD(Args, penalty_addends, kInput),
        KILN_FIELD(Args, allowed, kInput),
        KILN_FIELD(Args, temperature, kInput),
        KILN_FIELD(Args, top_k, kInput),
        KILN_FIELD(Args, row_top_k, kInput),
        KILN_FIELD(Args, top_p, kInput),
        KILN_FIELD(Args, min_p, kInput),
        KILN_FIELD(Args, seed, kInput),
        KILN_FIELD(Args, row_seed, kInput),
        KILN_FIELD(Args, seed_offset, kInput),
        KILN_FIELD(Args, row_seed_offset, kInput),
        KILN_FIELD(Args, batch_invariant, kInput),
        KILN_FIELD(Args, class_start, kInput),
        KILN_FIELD(Args, token, kOutput),
        KILN_FIELD(Args, log_prob, kOutput),
        KILN_FIELD(Args, top_classes, kOutput),
        KILN_FIELD(Args, top_log_probs, kOutput),
        KILN_FIELD(Args, lse, kOutput),
        KILN_FIELD(Args, score, kOutput),
    };
    functions.emplace_back("sample", fields, kiln_sample, kiln_sample_workspace_bytes);
  }
  {
    using Args = kiln_linear_sample_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, linear_weight, kInput),
        KILN_FIELD(Args, linear_bias, kInput),
        KILN_FIELD(Args, valid_classes, kInput),
        KILN_FIELD(Args, softcap, kInput),
        KILN_FIELD(Args, penalty_classes, kInput),
        KILN_FIELD(Args, penalty_factors, kInput),
        KILN_FIELD(Args, penalty_addends, kInput),
        KILN_FIELD(Args, allowed, kInput),
        KILN_FIELD(Args, temperature, kInput),
        KILN_FIELD(Args, top_k, kInput),
        KILN_FIELD(Args, row_top_k, kInput),
        KILN_FIELD(Args, top_p, kInput),
        KILN_FIELD(Args, min_p, kInput),
        KILN_FIELD(Args, seed, kInput),
        KILN_FIELD(Args, row_seed, kInput),
        KILN_FIELD(Args, seed_offset, kInput),
        KILN_FIELD(Args, row_seed_offset, kInput),
        KILN_FIELD(Args, batch_invariant, kInput),
        KILN_FIELD(Args, class_start, kInput),
        KILN_FIELD(Args, token, kOutput),
        KILN_FIELD(Args, log_prob, kOutput),
        KILN_FIELD(Args, top_classes, kOutput),
        KILN_FIELD(Args, top_log_probs, kOutput),
        KILN_FIELD(Args, lse, kOutput),
        KILN_FIELD(Args, score, kOutput),
    };
    functions.emplace_back("linear_sample", fields, kiln_linear_sample,
                           kiln_linear_sample_workspace_bytes);
  }
  {
    using Args = kiln_scale_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, factor, kInput),
        KILN_FIELD(Args, out, kOutput),
    };
    functions.emplace_back("scale", fields, kiln_scale);
  }
  {
    using Args = kiln_jagged_validate_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
    };
    functions.emplace_back("jagged_validate", fields, kiln_jagged_validate);
  }
  {
    using Args = kiln_jagged_copy_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, padding, kInput),
        KILN_FIELD(Args, keep_holes, kInput),
        KILN_FIELD(Args, out, kOutput),
    };
    functions.emplace_back("jagged_copy", fields, kiln_jagged_copy);
  }
  {
    using Args = kiln_jagged_evaluate_args;
    const Fields fields = {
        KILN_FIELD(Args, expression, kInput), KILN_FIELD(Args, inputs, kInput),
        KILN_FIELD(Args, dims, kInput),       KILN_FIELD(Args, keep_holes, kInput),
        KILN_FIELD(Args, outputs, kOutput),   KILN_FIELD(Args, strict_subscripts, kInput),
    };
    functions.emplace_back("jagged_evaluate", fields, kiln_jagged_evaluate,
                           kiln_jagged_evaluate_workspace_bytes);
  }
  {
    using Args = kiln_jagged_reduce_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),       KILN_FIELD(Args, op, kInput),
        KILN_FIELD(Args, dims, kInput),        KILN_FIELD(Args, correction, kInput),
        KILN_FIELD(Args, grad_output, kInput), KILN_FIELD(Args, out, kSaved),
        KILN_FIELD(Args, indices, kSaved),     KILN_FIELD(Args, grad_input, kOutput),
    };
    functions.emplace_back("jagged_reduce", fields, kiln_jagged_reduce,
                           kiln_jagged_reduce_workspace_bytes);
    functions.emplace_back("jagged_reduce_backward", fields, kiln_jagged_reduce_backward,
                           kiln_jagged_reduce_workspace_bytes);
  }
  {
    using Args = kiln_jagged_normalize_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),       KILN_FIELD(Args, op, kInput),
        KILN_FIELD(Args, dims, kInput),        KILN_FIELD(Args, weight, kInput),
        KILN_FIELD(Args, bias, kInput),        KILN_FIELD(Args, eps, kInput),
        KILN_FIELD(Args, grad_output, kInput), KILN_FIELD(Args, out, kSaved),
        KILN_FIELD(Args, mean, kSaved),        KILN_FIELD(Args, rstd, kSaved),
        KILN_FIELD(Args, grad_input, kOutput), KILN_FIELD(Args, grad_weight, kOutput),
        KILN_FIELD(Args, grad_bias, kOutput),
    };
    functions.emplace_back("jagged_normalize", fields, kiln_jagged_normalize,
                           kiln_jagged_normalize_workspace_bytes);
    functions.emplace_back("jagged_normalize_backward", fields, kiln_jagged_normalize_backward,
                           kiln_jagged_normalize_workspace_bytes);
  }
  {
    using Args = kiln_jagged_offsets_args;
    const Fields fields = {
        KILN_FIELD(Args, lengths, kInput),
        KILN_FIELD(Args, offsets, kOutput),
    };
    functions.emplace_back("jagged_offsets", fields, kiln_jagged_offsets,
                           kiln_jagged_offsets_workspace_bytes);
  }
  {
    using Args = kiln_jagged_matmul_args;
    const Fields fields = {
        KILN_FIELD(Args, input, kInput),
        KILN_FIELD(Args, other, kInput),
        KILN_FIELD(Args, transpose_input, kInput),
        KILN_FIELD(Args, transpose_other, kInput),
        KILN_FIELD(Args, bias, kInput),
        KILN_FIELD(Args, grad_output, kInput),
        KILN_FIELD(Args, out, kOutput),
        KILN_FIELD(Args, grad_input, kOutput),
        KILN_FIELD(Args, grad_other, kOutput),
        KILN_FIELD(Args, grad_bias, kOutput),
        KILN_FIELD(Args, allow_tf32, kInput),
    };
    functions.emplace_back("jagged_matmul", fields, kiln_jagged_matmul,
                           kiln_jagged_matmul_workspace_bytes);
    functions.emplace_back("jagged_matmul_backward", fields, kiln_jagged_matmul_backward,
                           kiln_jagged_matmul_workspace_bytes);
  }
  {
    using Args = kiln_jagged_attention_args;
    const Fields fields = {
        KILN_FIELD(Args, query, kInput),
        KILN_FIELD(Args, key, kInput),
        KILN_FIELD(Args, value, kInput),
        KILN_FIELD(Args, scale, kInput),
        KILN_FIELD(Args, is_causal, kInput),
        KILN_FIELD(Args, align_bottom_right, kInput),
        KILN_FIELD(Args, window_left, kInput),
        KILN_FIELD(Args, window_right, kInput),
        KILN_FIELD(Args, activation, kInput),
        KILN_FIELD(Args, output_scale, kInput),
        KILN_FIELD(Args, dropout_p, kInput),
        KILN_FIELD(Args, seed, kInput),
        KILN_FIELD(Args, seed_offset, kInput),
        KILN_FIELD(Args, random_state, kInput),
        KILN_FIELD(Args, score_mod, kInput),
        KILN_FIELD(Args, mask_mod, kInput),
        KILN_FIELD(Args, captures, kInput),
        KILN_FIELD(Args, grad_output, kInput),
        KILN_FIELD(Args, grad_lse, kInput),
        KILN_FIELD(Args, out, kSaved),
        KILN_FIELD(Args, lse, kOutput),
        KILN_FIELD(Args, statistics, kSaved),
        KILN_FIELD(Args, grad_query, kOutput),
        KILN_FIELD(Args, grad_key, kOutput),
        KILN_FIELD(Args, grad_value, kOutput),
        KILN_FIELD(Args, grad_captures, kOutput),
        KILN_FIELD(Args, sinks, kInput),
        KILN_FIELD(Args, grad_sinks, kOutput),
        KILN_FIELD(Args, nondeterministic, kInput),
        KILN_FIELD(Args, page_table, kInput),
        KILN_FIELD(Args, kv_lengths, kInput),
    };
    functions.emplace_back("jagged_attention", fields, kiln_jagged_attention,
                           kiln_jagged_attention_workspace_bytes);
    functions.emplace_back("jagged_attention_backward", fields, kiln_jagged_attention_backward,
                           kiln_jagged_attention_workspace_bytes);
  }
  {
    using Args = kiln_jagged_loss_args;
    const Fields fields = {
        KILN_FIELD(Args, cross_entropy, kInput), KILN_FIELD(Args, linear_cross_entropy, kInput),
        KILN_FIELD(Args, offsets, kInput),       KILN_FIELD(Args, lengths, kInput),
        KILN_FIELD(Args, shift, kInput),         KILN_FIELD(Args, grad_segment_loss, kInput),
        KILN_FIELD(Args, segment_loss, kOutput),
    };
    functions.emplace_back("jagged_loss", fields, kiln_jagged_loss,
                           kiln_jagged_loss_workspace_bytes);
    functions.emplace_back("jagged_loss_backward", fields, kiln_jagged_loss_backward,
                           kiln_jagged_loss_workspace_bytes);
  }
  return functions;
}

}  // namespace kiln::python
