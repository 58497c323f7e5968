// KL or generalised Jensen-Shannon divergence between two rows of logits, with its gradient.
//
//   student logits, teacher logits [rows, classes], fp32  ->  loss [rows], entries [rows, classes]
//
// One block takes each row. It merges the online softmax statistics that the two GEMMs left for
// each tile, and then its threads stride over the classes. Forward KL reads the logits once. The
// others' gradients subtract a mean over the row, so they read them twice. p - q is formed in fp32,
// and only then rounded to an entry.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"
#include "templates/ops/linear_divergence/arguments.h"
#include "templates/ops/linear_divergence/divergences.cuh"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

template <class Spec>
class DivergeRows {
 public:
  using Arguments = DivergenceArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const LinearArguments& student = arguments.student;
    const int index = static_cast<int>(Group::index());
    if (index >= size_of(student.block_rows)) return write_inactive(student, index);
    const DivergeRows block(arguments, index);
    if (arguments.beta == 0) {
      block.diverge(ForwardKl{});
    } else if (arguments.beta == 1) {
      block.diverge(ReverseKl{});
    } else {
      block.diverge(JensenShannon{arguments.beta});
    }
  }

 private:
  using Element = typename Spec::Element;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreads>;
  static constexpr int kVector = kWidestAccess / sizeof(float);
  using Vector = Pack<float, kVector>;

  struct Statistics {
    OnlineSoftmax<Spec::kEntropy, false> student;
    OnlineSoftmax<false, false> teacher;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      student.template merge_lanes<kLanes>();
      teacher.template merge_lanes<kLanes>();
    }
  };

  struct Sums {
    float loss = 0;
    float mean = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      loss = sum_lanes<kLanes>(loss);
      mean = sum_lanes<kLanes>(mean);
    }
  };

  KILN_DEVICE DivergeRows(const Arguments& arguments, int index)
      : student_(arguments.student),
        teacher_(arguments.teacher),
        index_(index),
        slot_(slot_of(student_, row_in_block(student_, index), 0)),
        statistics_(GroupReduction<Group, Statistics>().finish(
            {merge_tiles<Spec::kEntropy>(student_), merge_tiles<false>(teacher_)})),
        p_(statistics_.student.softmax()),
        q_(statistics_.teacher.softmax()) {}

  KILN_DEVICE static Element* entries_of(const LinearArguments& student, int index) {
    return static_cast<Element*>(student.entries.data) + index * student.entries.stride;
  }

  // The classifier's gradient is summed over the padding too.
  KILN_DEVICE static void write_inactive(const LinearArguments& student, int index) {
    if (Spec::kGradient && is_multiplied(student, index))
      fill_with_zeros<Group>(entries_of(student, index), student.block_classes);
    if (index >= student.block_rows.most || Group::member() != 0) return;
    const u32 row = row_in_block(student, index);
    if (!is_shifted_out(student, row)) write(student, slot_of(student, row, 0), 0, 0);
  }

  KILN_DEVICE static void write(const LinearArguments& student, const RowIndex& slot, float loss,
                                float entropy) {
    student.slots.row_loss[slot.number()] = loss;
    if constexpr (Spec::kEntropy) student.slots.entropy[slot.number()] = entropy;
  }

  // This thread's share of the tiles.
  template <bool kEntropy>
  KILN_DEVICE OnlineSoftmax<kEntropy, false> merge_tiles(const LinearArguments& side) const {
    const float scale = side.packed_rows[index_].scale;
    OnlineSoftmax<kEntropy, false> whole(scale);
    const int tiles = ceil_div(side.block_classes, side.tile_columns);
    for (int tile = Group::member(); tile < tiles; tile += Group::kSize) {
      OnlineSoftmax<kEntropy, false> part(scale);
      StoredSummary(side, tile, index_).load_into(part);
      whole.merge(part);
    }
    return whole;
  }

  template <class Divergence>
  KILN_DEVICE void diverge(const Divergence& divergence) const {
    const float entry_scale =
        kSame<Element, Half> && Spec::kGradient ? student_.state->entry_scale : 1;
    const float factor = Spec::kGradient
                             ? entry_scale * p_.scale * slot_.read(student_.slots.grad_output) /
                                   read(student_.slots.loss_divisor)
                             : 0;
    const Softcap<Spec::kSoftcap> softcap(student_.slots.softcap);
    const auto entry = [&](float z, const ClassPair& pair, float mean) {
      return softcap.backward(z, factor * divergence.gradient(pair, mean));
    };

    const GroupReduction<Group, Sums> reduction;
    Sums sums;
    map_classes<Spec::kGradient && !Divergence::kIsCentred>([&](float z, const ClassPair& pair) {
      sums.loss += divergence.loss(pair);
      if constexpr (Spec::kGradient && Divergence::kIsCentred) sums.mean += divergence.mean(pair);
      return entry(z, pair, 0);
    });
    sums = reduction.finish(sums);
    if (Group::member() == 0) {
      const float entropy = statistics_.student.entropy();
      write(student_, slot_, sums.loss, entropy < 0 ? 0 : entropy);
    }
    if constexpr (Spec::kGradient && Divergence::kIsCentred)
      map_classes<true>([&](float z, const ClassPair& pair) { return entry(z, pair, sums.mean); });
  }

  // Calls visit(the student's z, the pair) for this thread's classes. It returns their entries.
  template <bool kStores, class Visit>
  KILN_DEVICE void map_classes(Visit visit) const {
    const auto logits_of = [&](const LinearArguments& side) {
      return static_cast<const float*>(side.logits.data) + index_ * side.logits.stride;
    };
    // The rows have room for a last whole vector. Past the classes, it reads as masked on both
    // sides.
    const int end = student_.block_classes;
    const auto load = [&](const LinearArguments& side, int first) {
      return first < end ? Vector::load(logits_of(side) + first) : Vector{};
    };
    const auto masked = [&](const Vector& vector, int first) {
      const Floats<kVector> z = vector.unpack();
      if (first + kVector <= end) return z;
      return z.generate([&](int i) { return first + i < end ? z[i] : -infinity(); });
    };
    constexpr int kStride = Group::kSize * kVector;
    int first = Group::member() * kVector;
    Vector next[] = {load(student_, first), load(teacher_, first)};
#pragma unroll 1
    for (; first < end; first += kStride) {
      const Floats<kVector> own = masked(next[0], first);
      const Floats<kVector> theirs = masked(next[1], first);
      next[0] = load(student_, first + kStride);
      next[1] = load(teacher_, first + kStride);
      const auto entries = own.generate([&](int i) {
        return visit(own[i], ClassPair(p_.log_probability(own[i]), q_.log_probability(theirs[i])));
      });
      if constexpr (kStores)
        Pack<Element, kVector>::round(entries).store(entries_of(student_, index_) + first);
    }
  }

  const LinearArguments& student_;
  const LinearArguments& teacher_;
  int index_;
  RowIndex slot_;
  Statistics statistics_;
  Softmax p_;
  Softmax q_;
};

}  // namespace kiln::device
