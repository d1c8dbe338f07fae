#include "backend/cuda/log_sum.cuh"
#include "backend/cuda/producers/producer.cuh"

namespace octavo::cuda {
namespace {

/// A block for each row, which it reads twice.
template <class Access>
__global__ void measure_divergence(const __grid_constant__ Divergence op) {
  const int64_t row = blockIdx.x;
  const float factor = 1 / op.settings.temperature;
  const auto for_each_pack = [&](auto visit) {
#pragma unroll 2
    for (int col = threadIdx.x * kPack; col < op.student.cols; col += kThreads * kPack) {
      visit(col, load_pack<Access>(op.student, row, col, -INFINITY),
            load_pack<Access>(op.teacher, row, col, -INFINITY));
    }
  };
  LogSum sums[3];
  for_each_pack([&](int /*col*/, const Pack& student, const Pack& teacher) {
    sums[0].add(student, factor);
    sums[1].add(teacher, factor);
    if (factor != 1) sums[2].add(student, 1);
  });
  DivergenceRow kept{sums[0].of_block(), sums[1].of_block()};
  kept.plain_log_sum = factor != 1 ? sums[2].of_block() : kept.student_log_sum;

  float loss = 0;
  float slope = 0;
  for_each_pack([&](int col, const Pack& student, const Pack& teacher) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (col + i >= op.student.cols) continue;
      const DivergenceSettings::Terms terms = kept.terms(op.settings, student[i], teacher[i]);
      loss += terms.loss;
      if (op.settings.beta > 0) slope += expf(student[i] * factor - kept.student_log_sum) * terms.slope;
    }
  });
  loss = block_sum(loss);
  kept.mean_slope = block_sum(slope);
  if (threadIdx.x != 0) return;
  op.rows[row] = kept;
  const float entropy = kept.plain_log_sum - load_one(op.student, row, element<int32_t>(op.targets, row));
  element<float>(op.losses, row) = loss + op.settings.entropy_share * (entropy - loss);
}

template <class Access>
struct BackwardFormula : SimpleFormula {
  static constexpr int kRowsAtOnce = 2;
  struct Loaded {
    typename Access::Raw student;
    typename Access::Raw teacher;
    DivergenceRow row;
    float coefficient;
    int32_t target;
  };
  DivergenceBackward op;

  __device__ int32_t column(int64_t col) const { return static_cast<int32_t>(col); }

  __device__ Loaded load(int64_t row, int64_t col) const {
    const Divergence& in = op.forward;
    return {Access::load(in.student, row, col), Access::load(in.teacher, row, col), in.rows[row],
            element<float>(op.coefficients, row), element<int32_t>(in.targets, row)};
  }

  __device__ void compute(const Loaded& loaded, int32_t col, Pack (&out)[1]) const {
    const Pack student = Access::unpack(loaded.student);
    const Pack teacher = Access::unpack(loaded.teacher);
    for (int i = 0; i < kPack; ++i) {
      out[0][i] = loaded.coefficient * soft_cap_slope(student[i], op.cap) *
                  loaded.row.gradient(op.forward.settings, student[i], teacher[i], col + i == loaded.target);
    }
  }
};

}  // namespace

void execute(const Divergence& op, const Queue& queue) {
  launch(queue, Fast::suits({op.student, op.teacher}) ? measure_divergence<Fast> : measure_divergence<General>,
         static_cast<unsigned>(op.student.rows), op);
}

void execute(const DivergenceBackward& op, const Queue& queue) {
  const Tensor& student = op.forward.student;
  produce<BackwardFormula>(queue, op, Fast::suits({student, op.forward.teacher}), {Target::of(op.out, 0, student.cols)},
                           {student.rows, student.cols, op.live_rows});
}

}  // namespace octavo::cuda
