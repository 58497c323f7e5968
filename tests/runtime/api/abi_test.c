/* The C ABI as released: programs built with those headers must run on this library. No offset or
 * value here may change. A release adds those that are new in it, and raises the sizes to match. */
#include "kiln.h"

#define CHECK(...) _Static_assert(__VA_ARGS__, #__VA_ARGS__);
/* NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer's own size is meant. */
#define SIZE_OF(field) sizeof(((STRUCT*)0)->field)

/* A field of STRUCT, with its offset and size. */
#define AT(field, offset, size) \
  CHECK(offsetof(STRUCT, field) == (offset) && SIZE_OF(field) == (size))

/* A struct that starts with struct_size may grow at its end. The others may not grow at all. */
#define GROWS_FROM(size) AT(struct_size, 0, 8) CHECK(sizeof(STRUCT) >= (size))
#define STAYS(size) CHECK(sizeof(STRUCT) == (size))

#define IS(name, value) CHECK((name) == (value))

int main(void) { return 0; }

/* clang-format off */
IS(KILN_OK, 0) IS(KILN_INVALID_ARGUMENT, 1) IS(KILN_BAD_DATA, 2) IS(KILN_UNAVAILABLE, 3)
IS(KILN_COMPILE_FAILED, 4) IS(KILN_DEVICE_ERROR, 5) IS(KILN_OUT_OF_MEMORY, 6)
IS(KILN_INTERNAL_ERROR, 7) IS(KILN_NOT_CACHED, 8) IS(KILN_NOT_READY, 9) IS(KILN_IO_ERROR, 10)

IS(KILN_LOG_DEBUG, 1) IS(KILN_LOG_INFO, 2) IS(KILN_LOG_WARN, 3)

IS(KILN_FAULT_NONE, 0) IS(KILN_FAULT_TARGET, 1) IS(KILN_FAULT_CLASS, 2)
IS(KILN_FAULT_TEMPERATURE, 3) IS(KILN_FAULT_OFFSET, 4) IS(KILN_FAULT_LENGTH, 5)
IS(KILN_FAULT_SUBSCRIPT, 6) IS(KILN_FAULT_SHARDS, 7) IS(KILN_FAULT_PAGE, 8)
IS(KILN_FAULT_PROBABILITY, 9) IS(KILN_FAULT_NO_CLASS, 10)

IS(KILN_REDUCTION_MEAN, 0) IS(KILN_REDUCTION_SUM, 1) IS(KILN_REDUCTION_NONE, 2)

IS(KILN_ACC_AUTO, 0) IS(KILN_ACC_ACCURATE, 1) IS(KILN_ACC_BALANCED, 2) IS(KILN_ACC_COMPACT, 3)

IS(KILN_REDUCER_SUM, 0) IS(KILN_REDUCER_MEAN, 1) IS(KILN_REDUCER_VAR, 2) IS(KILN_REDUCER_PROD, 3)
IS(KILN_REDUCER_MIN, 4) IS(KILN_REDUCER_MAX, 5) IS(KILN_REDUCER_ANY, 6) IS(KILN_REDUCER_ALL, 7)

IS(KILN_NORMALIZER_SOFTMAX, 0) IS(KILN_NORMALIZER_LOG_SOFTMAX, 1) IS(KILN_NORMALIZER_LAYER_NORM, 2)
IS(KILN_NORMALIZER_RMS_NORM, 3)

IS(KILN_ACTIVATION_SOFTMAX, 0) IS(KILN_ACTIVATION_SILU, 1)

IS(KILN_ROW_FUNCTION_SOFTMAX, 0) IS(KILN_ROW_FUNCTION_LOG_SOFTMAX, 1)
IS(KILN_ROW_FUNCTION_LAYER_NORM, 2) IS(KILN_ROW_FUNCTION_RMS_NORM, 3)

#define STRUCT kiln_runtime_options
GROWS_FROM(104) AT(cache_dir, 8, 8) AT(log_level, 16, 8) AT(cache_path, 24, 8)
AT(cache_max_bytes, 32, 8) AT(jit, 40, 8) AT(record, 48, 8) AT(log, 56, 8) AT(log_context, 64, 8)
AT(tuning, 72, 8) AT(cache_trust, 80, 8) AT(gemm, 88, 8) AT(operator_path, 96, 8)
#undef STRUCT

#define STRUCT kiln_counters
GROWS_FROM(64) AT(hits, 8, 8) AT(misses, 16, 8) AT(fallbacks, 24, 8) AT(compiled, 32, 8)
AT(compile_ns, 40, 8) AT(disk_hits, 48, 8) AT(cache_faults, 56, 8)
#undef STRUCT

#define STRUCT kiln_call
GROWS_FROM(40) AT(stream, 8, 8) AT(workspace, 16, 8) AT(workspace_bytes, 24, 8) AT(status, 32, 8)
#undef STRUCT

#define STRUCT kiln_scalar
STAYS(16) AT(value, 0, 8) AT(tensor, 8, 8)
#undef STRUCT

#define STRUCT kiln_fault
GROWS_FROM(32) AT(kind, 8, 4) AT(row, 16, 8) AT(value, 24, 8)
#undef STRUCT

#define STRUCT kiln_prewarm_args
GROWS_FROM(56) AT(manifest, 8, 8) AT(archs, 16, 8) AT(gpus, 24, 8) AT(jobs, 32, 8)
AT(progress, 40, 8) AT(progress_context, 48, 8)
#undef STRUCT

#define STRUCT kiln_tune_args
GROWS_FROM(88) AT(manifest, 8, 8) AT(device, 16, 8) AT(shard, 24, 8) AT(report, 32, 8)
AT(budget_seconds, 40, 8) AT(timeout_seconds, 48, 8) AT(jobs, 56, 8) AT(program, 64, 8)
AT(progress, 72, 8) AT(progress_context, 80, 8)
#undef STRUCT

#define STRUCT kiln_cross_entropy_args
GROWS_FROM(256) AT(logits, 8, 8) AT(target, 16, 8) AT(weight, 24, 8) AT(target_logit, 32, 8)
AT(given_classes, 40, 8) AT(reduction, 48, 4) AT(ignore_index, 56, 8) AT(label_smoothing, 64, 8)
AT(softcap, 72, 8) AT(temperature, 80, 16) AT(z_loss, 96, 8) AT(valid_classes, 104, 8)
AT(divisor, 112, 16) AT(grad_output, 128, 16) AT(batch_invariant, 144, 1) AT(loss, 152, 8)
AT(grad_logits, 160, 8) AT(lse, 168, 8) AT(statistics, 176, 8) AT(entropy, 184, 8)
AT(argmax, 192, 8) AT(rank, 200, 8) AT(top_classes, 208, 8) AT(top_log_probs, 216, 8)
AT(given_log_probs, 224, 8) AT(class_start, 232, 8) AT(shard_summary, 240, 8)
AT(shard_summaries, 248, 8)
#undef STRUCT

#define STRUCT kiln_linear_cross_entropy_args
GROWS_FROM(424) AT(input, 8, 8) AT(linear_weight, 16, 8) AT(linear_bias, 24, 8) AT(target, 32, 8)
AT(weight, 40, 8) AT(given_classes, 48, 8) AT(reduction, 56, 4) AT(ignore_index, 64, 8)
AT(label_smoothing, 72, 8) AT(softcap, 80, 8) AT(temperature, 88, 16) AT(z_loss, 104, 8)
AT(valid_classes, 112, 8) AT(divisor, 120, 16) AT(shift, 136, 8) AT(token_scaling, 144, 1)
AT(batch_invariant, 145, 1) AT(grad_output, 152, 16) AT(grad_lse, 168, 16) AT(grad_entropy, 184, 16)
AT(accumulate, 200, 1) AT(batch_chunk_size, 208, 8) AT(acc_policy, 216, 4) AT(acc_dtype, 224, 8)
AT(loss, 232, 8) AT(grad_input, 240, 8) AT(grad_linear_weight, 248, 8) AT(grad_linear_bias, 256, 8)
AT(lse, 264, 8) AT(statistics, 272, 8) AT(entropy, 280, 8) AT(argmax, 288, 8) AT(accuracy, 296, 8)
AT(rank, 304, 8) AT(top_classes, 312, 8) AT(top_log_probs, 320, 8) AT(given_log_probs, 328, 8)
AT(class_start, 336, 8) AT(shard_summary, 344, 8) AT(shard_summaries, 352, 8) AT(filter_eps, 360, 8)
AT(exact_grad_input, 368, 1) AT(exact_grad_linear_weight, 369, 1) AT(filter_report, 376, 8)
AT(grad_given_log_probs, 384, 8) AT(mean_logit, 392, 8) AT(log_sum_sq_probs, 400, 8)
AT(exponentials, 408, 8) AT(allow_tf32, 416, 1)
#undef STRUCT

#define STRUCT kiln_scale_args
GROWS_FROM(40) AT(input, 8, 8) AT(factor, 16, 16) AT(out, 32, 8)
#undef STRUCT

#define STRUCT kiln_jagged_tensor
STAYS(32) AT(values, 0, 8) AT(offsets, 8, 8) AT(lengths, 16, 8) AT(ragged_dim, 24, 8)
#undef STRUCT

#define STRUCT kiln_number
STAYS(16) AT(real, 0, 8) AT(integer, 8, 8)
#undef STRUCT

#define STRUCT kiln_dims
STAYS(16) AT(items, 0, 8) AT(count, 8, 8)
#undef STRUCT

#define STRUCT kiln_jagged_validate_args
GROWS_FROM(40) AT(input, 8, 32)
#undef STRUCT

#define STRUCT kiln_jagged_offsets_args
GROWS_FROM(24) AT(lengths, 8, 8) AT(offsets, 16, 8)
#undef STRUCT

#define STRUCT kiln_jagged_copy_args
GROWS_FROM(96) AT(input, 8, 32) AT(padding, 40, 16) AT(keep_holes, 56, 1) AT(out, 64, 32)
#undef STRUCT

#define STRUCT kiln_operand
STAYS(56) AT(name, 0, 8) AT(tensor, 8, 32) AT(number, 40, 16)
#undef STRUCT

#define STRUCT kiln_operands
STAYS(16) AT(items, 0, 8) AT(count, 8, 8)
#undef STRUCT

#define STRUCT kiln_jagged_evaluate_args
GROWS_FROM(80) AT(expression, 8, 8) AT(inputs, 16, 16) AT(dims, 32, 16) AT(keep_holes, 48, 1)
AT(outputs, 56, 16) AT(strict_subscripts, 72, 1)
#undef STRUCT

#define STRUCT kiln_jagged_reduce_args
GROWS_FROM(200) AT(input, 8, 32) AT(op, 40, 4) AT(dims, 48, 16) AT(correction, 64, 8)
AT(grad_output, 72, 32) AT(out, 104, 32) AT(indices, 136, 32) AT(grad_input, 168, 32)
#undef STRUCT

#define STRUCT kiln_jagged_normalize_args
GROWS_FROM(264) AT(input, 8, 32) AT(op, 40, 4) AT(dims, 48, 16) AT(weight, 64, 8) AT(bias, 72, 8)
AT(eps, 80, 8) AT(grad_output, 88, 32) AT(out, 120, 32) AT(mean, 152, 32) AT(rstd, 184, 32)
AT(grad_input, 216, 32) AT(grad_weight, 248, 8) AT(grad_bias, 256, 8)
#undef STRUCT

#define STRUCT kiln_jagged_loss_args
GROWS_FROM(64) AT(cross_entropy, 8, 8) AT(linear_cross_entropy, 16, 8) AT(offsets, 24, 8)
AT(lengths, 32, 8) AT(shift, 40, 8) AT(grad_segment_loss, 48, 8) AT(segment_loss, 56, 8)
#undef STRUCT

#define STRUCT kiln_jagged_matmul_args
GROWS_FROM(232) AT(input, 8, 32) AT(other, 40, 32) AT(transpose_input, 72, 1)
AT(transpose_other, 73, 1) AT(bias, 80, 8) AT(grad_output, 88, 32) AT(out, 120, 32)
AT(grad_input, 152, 32) AT(grad_other, 184, 32) AT(grad_bias, 216, 8) AT(allow_tf32, 224, 1)
#undef STRUCT

#define STRUCT kiln_jagged_attention_args
GROWS_FROM(528) AT(query, 8, 32) AT(key, 40, 32) AT(value, 72, 32) AT(scale, 104, 8)
AT(is_causal, 112, 1) AT(align_bottom_right, 113, 1) AT(window_left, 120, 8)
AT(window_right, 128, 8) AT(activation, 136, 4) AT(output_scale, 144, 8) AT(dropout_p, 152, 8)
AT(seed, 160, 8) AT(seed_offset, 168, 8) AT(random_state, 176, 8) AT(score_mod, 184, 8)
AT(mask_mod, 192, 8) AT(captures, 200, 16) AT(grad_output, 216, 32) AT(grad_lse, 248, 32)
AT(out, 280, 32) AT(lse, 312, 32) AT(statistics, 344, 32) AT(grad_query, 376, 32)
AT(grad_key, 408, 32) AT(grad_value, 440, 32) AT(grad_captures, 472, 16) AT(sinks, 488, 8)
AT(grad_sinks, 496, 8) AT(nondeterministic, 504, 1) AT(page_table, 512, 8) AT(kv_lengths, 520, 8)
#undef STRUCT

#define STRUCT kiln_operator_source
GROWS_FROM(32) AT(folder, 8, 8) AT(declaration, 16, 8) AT(files, 24, 8)
#undef STRUCT

#define STRUCT kiln_custom_args
GROWS_FROM(48) AT(op, 8, 8) AT(inputs, 16, 16) AT(outputs, 32, 16)
#undef STRUCT

#define STRUCT kiln_linear_divergence_args
GROWS_FROM(232) AT(input, 8, 8) AT(linear_weight, 16, 8) AT(linear_bias, 24, 8)
AT(teacher_input, 32, 8) AT(teacher_linear_weight, 40, 8) AT(teacher_linear_bias, 48, 8)
AT(target, 56, 8) AT(beta, 64, 8) AT(temperature, 72, 8) AT(logit_scale, 80, 8)
AT(teacher_logit_scale, 88, 8) AT(softcap, 96, 8) AT(teacher_softcap, 104, 8) AT(reduction, 112, 4)
AT(ignore_index, 120, 8) AT(valid_classes, 128, 8) AT(divisor, 136, 16) AT(shift, 152, 8)
AT(grad_output, 160, 16) AT(accumulate, 176, 1) AT(loss, 184, 8) AT(entropy, 192, 8)
AT(grad_input, 200, 8) AT(grad_linear_weight, 208, 8) AT(grad_linear_bias, 216, 8)
AT(allow_tf32, 224, 1)
#undef STRUCT

#define STRUCT kiln_normalize_args
GROWS_FROM(120) AT(function, 8, 4) AT(input, 16, 8) AT(residual, 24, 8) AT(weight, 32, 8)
AT(bias, 40, 8) AT(eps, 48, 8) AT(grad_output, 56, 8) AT(grad_sum, 64, 8) AT(out, 72, 8)
AT(sum, 80, 8) AT(statistics, 88, 8) AT(grad_input, 96, 8) AT(grad_weight, 104, 8)
AT(grad_bias, 112, 8)
#undef STRUCT

#define STRUCT kiln_sample_args
GROWS_FROM(224) AT(logits, 8, 8) AT(valid_classes, 16, 8) AT(softcap, 24, 8)
AT(penalty_classes, 32, 8) AT(penalty_factors, 40, 8) AT(penalty_addends, 48, 8) AT(allowed, 56, 8)
AT(temperature, 64, 16) AT(top_k, 80, 8) AT(row_top_k, 88, 8) AT(top_p, 96, 16) AT(min_p, 112, 16)
AT(seed, 128, 8) AT(row_seed, 136, 8) AT(seed_offset, 144, 8) AT(row_seed_offset, 152, 8)
AT(batch_invariant, 160, 1) AT(class_start, 168, 8) AT(token, 176, 8) AT(log_prob, 184, 8)
AT(top_classes, 192, 8) AT(top_log_probs, 200, 8) AT(lse, 208, 8) AT(score, 216, 8)
#undef STRUCT

#define STRUCT kiln_linear_sample_args
GROWS_FROM(240) AT(input, 8, 8) AT(linear_weight, 16, 8) AT(linear_bias, 24, 8)
AT(valid_classes, 32, 8) AT(softcap, 40, 8) AT(penalty_classes, 48, 8) AT(penalty_factors, 56, 8)
AT(penalty_addends, 64, 8) AT(allowed, 72, 8) AT(temperature, 80, 16) AT(top_k, 96, 8)
AT(row_top_k, 104, 8) AT(top_p, 112, 16) AT(min_p, 128, 16) AT(seed, 144, 8) AT(row_seed, 152, 8)
AT(seed_offset, 160, 8) AT(row_seed_offset, 168, 8) AT(batch_invariant, 176, 1)
AT(class_start, 184, 8) AT(token, 192, 8) AT(log_prob, 200, 8) AT(top_classes, 208, 8)
AT(top_log_probs, 216, 8) AT(lse, 224, 8) AT(score, 232, 8)
#undef STRUCT
    /* clang-format on */
