// What an expression's kernel is launched with. Both sides compile this file.
#pragma once

#include "templates/segments/arguments.h"

namespace kiln::device {

inline constexpr int kMaxOperands = 16;

// Regular axes that remain after merging those whose strides allow it.
inline constexpr int kMaxColumnDims = 4;

// What one result of an expression's reductions covers, beside any regular axes.
enum class Scope : unsigned char { kElement, kRow, kSegment, kBatch };

// How an operand's elements are found.
enum class Addressing : unsigned char {
  kJagged,       // By the structure that the kernel walks.
  kOther,        // By a structure of its own.
  kDense,        // By segment and position.
  kNumber,       // It is among the arguments.
  kTable,        // By subscripts, and then as kDense.
  kJaggedTable,  // The same, where two of the subscripts are a segment and a position in it.
};

// In elements.
struct Strides {
  i64 origin;    // Times the segment's first row, or its number if the operand is dense.
  i64 position;  // Along the ragged axis.
  i64 step;  // Along the axis that is walked: the ragged one, or with Scope::kRow a regular one.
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

// An element's number in some order: the offset that it would have with these strides.
struct Numbering {
  Strides strides;
  i64 item;  // Within a vector.
};

// The regular axes, flattened. The first dimension counts vectors. Those of its kind come next,
// where the two kinds are those that results keep and those that reductions fold.
struct Columns {
  u32 extents[kMaxColumnDims];
  u32 kept;
  u32 folded;
  i64 folded_elements;
};

// A result that covers several pieces takes three launches. The last starts with the short
// segments, which need neither of the first two and so can run beside them.
enum class Phase : unsigned char {
  kPartial,  // Reduces each of its pieces, and does all the work for segments of middling length.
  kMerge,    // Merges what those pieces gave.
  kFinish,   // Writes their elements, and does all the work for short segments.
  kGuard,    // Follows them, or a lone kFinish, and writes NaN where bad offsets have left doubt.
};

// A launch has slots x groups jobs. A slot names a piece, and a group some of the kept columns.
struct Schedule {
  Phase phase;
  int column_shift;   // A crew has 2^column_shift lanes across the columns,
  int step_shift;     // and 2^step_shift along the walk.
  int short_shift;    // A segment is short if it spans at most 2^short_shift rows,
  int whole_shift;    // and long if it spans more than 2^whole_shift.
  int tile_shift;     // A tile of this launch has 2^tile_shift rows,
  int partial_shift;  // and a tile of Phase::kPartial has 2^partial_shift.
  int row_steps;      // The walk's length with Scope::kRow.
  int round_shift;    // The first looping_crews take 2^round_shift jobs each.
  u32 looping_groups;
  u32 groups;
  u32 short_slots;  // One for each segment. A slot for each tile follows them.
  u32 tiles;
  u32 workers;  // The slots among which Scope::kBatch deals the others out, or kGuard's blocks.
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
