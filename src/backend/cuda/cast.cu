#include "backend/cuda/producers/producer.cuh"
#include "backend/cuda/producers/row_producers.h"

namespace octavo::cuda {
namespace {

template <class Access>
struct CastFormula : SimpleFormula {
  static constexpr unsigned kSummed = 1;
  using Loaded = typename Access::Raw;
  Tensor x;

  __device__ Loaded load(int64_t row, int64_t col) const { return Access::load(x, row, col); }
  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const { out[0] = Access::unpack(loaded); }
};

template <class Access>
struct GatherFormula : SimpleFormula {
  using Raw = typename Access::Raw;
  struct Loaded {
    Raw first;
    Raw second;
  };
  Gather op;

  __device__ static Raw look_up(const Tensor& table, const Tensor& ids, int64_t row, int64_t col) {
    const int32_t id = table.data != nullptr ? element<int32_t>(ids, row) : -1;
    return id < 0 ? Raw{} : Access::load(table, id, col);
  }

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {look_up(op.table, op.ids, row, col), look_up(op.second_table, op.second_ids, row, col)};
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const {
    const Pack first = Access::unpack(loaded.first);
    const Pack second = Access::unpack(loaded.second);
    for (int i = 0; i < kPack; ++i) out[0][i] = op.factor * (first[i] + second[i]);
  }
};

/// A warp takes 256 columns of one place in the order. The first place of an id sums them all, so nothing is atomic.
template <class Access>
__global__ void scatter_add(const __grid_constant__ ScatterAdd op) {
  const auto row_at = [&](int64_t place) {
    return op.order.data != nullptr ? element<int32_t>(op.order, place) : static_cast<int32_t>(place);
  };
  const int64_t first = global_warp();
  if (first >= op.x.rows) return;
  const int32_t id = element<int32_t>(op.ids, row_at(first));
  if (id < 0 || (first > 0 && element<int32_t>(op.ids, row_at(first - 1)) == id)) return;

  const int64_t col = (int64_t{block_y()} * kWarp + lane()) * kPack;
  const int64_t loaded_col = col < op.x.cols ? col : 0;
  Pack total = load_pack<Access>(op.table, id, loaded_col);
  // A frequent token has hundreds of rows. The lanes look up 32 at once, so that the loads need not wait in turn.
  for (int64_t place = first, count = kWarp; count == kWarp; place += kWarp) {
    const int32_t row = place + lane() < op.x.rows ? row_at(place + lane()) : -1;
    const unsigned same = __ballot_sync(kAllLanes, row >= 0 && element<int32_t>(op.ids, row) == id);
    count = __popc(same);
#pragma unroll 8
    for (int source = 0; source < count; ++source) {
      const Pack x = Access::unpack(Access::load(op.x, __shfl_sync(kAllLanes, row, source), loaded_col));
      for (int i = 0; i < kPack; ++i) total[i] += op.factor * x[i];
    }
  }
  Access::store(op.table, id, col, total);
}

__global__ void transpose(const Tensor x, const Tensor out) {
  __shared__ TransposedTile tile;
  const int pack = threadIdx.x % kPacksAcross;
  const int64_t first_row = int64_t{block_y()} * kTile;
  const int64_t first_col = int64_t{blockIdx.x} * kTile;
  const int64_t col = min(first_col + pack * kPack, x.cols - kPack);
#pragma unroll
  for (int pass = 0; pass < kQuadsDown / kQuadsInPass; ++pass) {
    const int quad = pass * kQuadsInPass + threadIdx.x / kPacksAcross;
    uint2 codes[kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
      codes[r] =
          __ldg(reinterpret_cast<uint2*>(address<uint8_t>(x, min(first_row + quad * kQuad + r, x.rows - 1), col)));
    }
    tile.put(quad, pack, codes);
  }
  __syncthreads();
  tile.write(out, first_row, first_col);
}

/// For small matrices.
__global__ void transpose_plain(const __grid_constant__ Transpose op) {
  const int64_t col = global_thread() % op.out.cols;
  const int64_t row = global_thread() / op.out.cols;
  if (row < op.out.rows) store_one(op.out, row, col, load_one(op.x, col, row));
}

/// A warp for each row.
template <class Access>
__global__ void scale_rows(const __grid_constant__ ScaleRows op) {
  const int64_t row = global_warp();
  if (row >= op.x.rows) return;
  const float factor = element<float>(op.factors, row);
  for (int64_t col = lane() * kPack; col < op.x.cols; col += kWarp * kPack) {
    Pack values = Access::unpack(Access::load(op.x, row, col));
    for (float& value : values.values) value *= factor;
    Access::store(op.x, row, col, values);
  }
}

__global__ void fill(const Fill op) {
  const int64_t size = op.out.rows * op.out.cols;
  for (int64_t index = global_thread(); index < size; index += int64_t{gridDim.x} * kThreads) {
    const float noise = op.deviation != 0 ? op.deviation * random_normal(op.key, index) : 0.0F;
    store_one(op.out, index / op.out.cols, index % op.out.cols, op.mean + noise);
  }
}

}  // namespace

void execute(const Cast& op, const Queue& queue) {
  if (!op.out.wanted() || run_by_rows(op, queue)) return;
  produce<CastFormula>(queue, op.x, Fast::suits({op.x}), {Target::of(op.out, 0, op.x.cols)},
                       {op.x.rows, op.x.cols, op.live_rows});
}

void cast_to_blocks(const Tensor& exact, const Target& target, const Queue& queue) {
  if (target.blocks == Blocks::rows) return cast_to_rows(exact, target, queue);
  Targets<1> targets{target};
  const Extent extent{exact.rows, exact.cols};
  launch_tiles<BlockSink, General>(queue, prepare_targets(targets.at, extent, queue), CastFormula<General>{{}, exact},
                                   targets, extent);
}

void execute(const ScaleRows& op, const Queue& queue) {
  launch(queue, Fast::suits({op.x}) ? scale_rows<Fast> : scale_rows<General>, blocks_for(op.x.rows, kWarps), op);
}

void execute(const Transpose& op, const Queue& queue) {
  if (!is_fp8(op.x.dtype)) return launch(queue, transpose_plain, blocks_for(op.x.size()), op);
  const Tensor x = with_padding(op.x);
  launch(queue, transpose, folded_grid(blocks_for(x.cols, kTile), blocks_for(x.rows, kTile)), x, with_padding(op.out));
}

void execute(const Gather& op, const Queue& queue) {
  if (run_by_rows(op, queue)) return;
  produce<GatherFormula>(queue, op, Fast::suits({op.table, op.second_table}), {Target::of(op.out, 0, op.table.cols)},
                         {op.ids.cols, op.table.cols, op.live_rows});
}

void execute(const ScatterAdd& op, const Queue& queue) {
  const dim3 grid = folded_grid(blocks_for(op.x.rows, kWarps), blocks_for(op.x.cols, kWarp * kPack));
  launch(queue, Fast::suits({op.x, op.table}) ? scatter_add<Fast> : scatter_add<General>, grid, op);
}

void execute(const Fill& op, const Queue& queue) {
  if (op.mean != 0 || op.deviation != 0) {
    launch(queue, fill, blocks_for(std::min<int64_t>(op.out.size(), int64_t{1} << 24)), op);
  } else if (!queue.scratch.dry()) {
    const Tensor& out = op.out;
    check(out.rows == 1 || out.cols == out.stride
              ? cudaMemsetAsync(out.data, 0, out.rows * out.row_bytes(), queue.stream)
              : cudaMemset2DAsync(out.data, out.stride_bytes(), 0, out.row_bytes(), out.rows, queue.stream),
          "zero a tensor");
  }
}

}  // namespace octavo::cuda
