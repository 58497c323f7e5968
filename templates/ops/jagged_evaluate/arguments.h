// The arguments of evaluate.cuh's kernel. Host and device both compile this file.
//
// A kernel *walks* one axis in *steps*: the ragged axis, or with Scope::kRow a regular one. The
// other regular axes are flattened into *columns*, which it accesses a vector at a time.
#pragma once

#include "templates/segments/arguments.h"

namespace kiln::device {

inline constexpr int kMaxOperands = 16;

// Regular axes that remain after merging those whose strides allow it.
inline constexpr int kMaxColumnDims = 4;

// What each result of a reduction covers, beside any regular axes. kElement has no reduction.
enum class Scope : unsigned char { kElement, kRow, kSegment, kBatch };

// How an operand's elements are found.
enum class Addressing : unsigned char {
  kJagged,       // By the offsets that the kernel walks.
  kOther,        // By offsets of its own.
  kDense,        // By segment and position.
  kNumber,       // A scalar, passed by value.
  kTable,        // By computed subscripts (gather or scatter), and then as kDense.
  kJaggedTable,  // The same, where two of the subscripts are a segment and a position in it.
};

// In elements.
struct Strides {
  i64 origin;    // Times the segment's first row, or its number if the operand is dense.
  i64 position;  // Along the ragged axis.
  i64 step;      // Along the walked axis.
  i64 columns[kMaxColumnDims];
};

struct Subscript {
  i64 extent;  // Negative for the ragged axis.
  i64 stride;
};

struct Operand {
  union {
    void* data;
    i64 integer;
    float real;
  };
  Strides strides;
  Segments segments;
  Subscript subscripts[kMaxSubscripts];
};

// Gives each element an index: the offset that it would have with these strides.
struct Numbering {
  Strides strides;
  i64 item;  // The stride within a vector.
};

// The regular axes, flattened. Each is either *kept* in the results or *folded* (reduced).
// extents[0] counts vectors. The axes of its kind follow it, and those of the other kind come last.
struct Columns {
  u32 extents[kMaxColumnDims];
  u32 kept;
  u32 folded;
  i64 folded_elements;
};

// A reduction over several chunks takes three launches. The last starts with the short segments,
// which need neither of the first two, so programmatic dependent launch (PDL) lets them overlap.
enum class Phase : unsigned char {
  kPartial,  // Reduces each chunk of a long segment, and does all the work for medium segments.
  kMerge,    // Merges those partial results.
  kFinish,   // Writes long segments' elements, and does all the work for short segments.
  kGuard,    // Follows them, or a lone kFinish. Writes NaN wherever bad offsets may have reached.
};

// A launch has slots x groups jobs, each done by one thread group. A slot names a chunk (see
// chunks.cuh), and the kept columns are divided into `groups` parts.
struct Schedule {
  Phase phase;
  int column_shift;   // A thread group has 2^column_shift lanes across the columns,
  int step_shift;     // and 2^step_shift along the walk.
  int short_shift;    // A segment is short if it spans at most 2^short_shift rows,
  int whole_shift;    // and long if it spans more than 2^whole_shift.
  int tile_shift;     // A tile of this launch has 2^tile_shift rows,
  int partial_shift;  // and a tile of Phase::kPartial has 2^partial_shift.
  int row_steps;      // The walk's length with Scope::kRow.
  int round_shift;    // The first looping_groups thread groups take 2^round_shift jobs each.
  u32 looping_groups;
  u32 groups;
  u32 short_slots;  // One per segment and margin, or per row. A slot for each tile follows them.
  u32 tiles;
  u32 workers;  // The slots that share all the chunks with Scope::kBatch, or kGuard's blocks.
};

struct Walk {
  Segments segments;
  Columns columns;
  Schedule schedule;
  Numbering flat_index;
  Numbering reduced_index;
  i64 longest;  // The most rows that the dense operands have for a segment.
  bool pads;    // Jagged operands may be shorter, and read as 0 past their ends.
  bool keeps_holes;
  bool strict_subscripts;  // A negative one does not count from the end.
  void* partials;
  Fault* fault;
};

// A launch copies only as many operands as its kernel has.
template <int kOperands>
struct EvaluateArguments {
  Walk walk;
  Operand operands[kOperands];
};

}  // namespace kiln::device
