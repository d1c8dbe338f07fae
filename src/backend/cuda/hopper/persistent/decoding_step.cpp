#include "backend/cuda/hopper/persistent/decoding_step.h"

#include <bit>
#include <numbers>
#include <utility>

namespace octavo::cuda::persistent {
namespace {

/// Above so many values in several rows, every block's making them takes longer than a phase of their own.
constexpr int64_t kMostRemadeWithNorm = 4096;
constexpr int64_t kMostRemade = 8192;

/// With more pages for each warp, the finer division of the attention kernel wins.
constexpr int64_t kMostPagesOfWarp = 32;

int narrow(int64_t value) { return static_cast<int>(value); }

bool is_aligned(const Tensor& tensor) {
  return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride_bytes() | tensor.row_bytes()) % 16 == 0;
}

/// Whether one block's registers hold so many rows.
bool is_held(const RowSource& source, const Image& image, int rows) {
  const int padded_cols = image.pieces() * kPieceBytes / (image.form == Form::bf16 ? 2 : 1);
  return rows * padded_cols <= (source.gain != nullptr ? kMostNormedValues : kMostCastValues);
}

}  // namespace

DecodingStep::DecodingStep(int64_t rows, const Queue& queue)
    : gpu_(queue.gpu),
      rows_(narrow(std::bit_ceil<uint64_t>(rows))),
      suits_(rows <= kMostRows),
      phases_(rows_, queue),
      activated_(queue.scratch.matrix(DType::bf16, kMostRows, kMostCastValues)) {}

void DecodingStep::add(const Op& op) {
  std::visit([&](const auto& alternative) { take(alternative); }, op);
}

void DecodingStep::add(const FusedOp& op) {
  std::visit([&](const auto& alternative) { take(alternative); }, op);
}

bool DecodingStep::launch() {
  finish_producer();
  require(!write_);
  if (suits_) phases_.launch(format_.value_or(CacheFormat{}));
  return suits_;
}

const uint16_t* DecodingStep::read(const Tensor& tensor) {
  require(!tensor || (tensor.dtype == DType::bf16 && is_aligned(tensor) && !unwritten_.contains(tensor.data)));
  return tensor.as<uint16_t>();
}

void DecodingStep::push(const Phase& phase, const Touched& touched) {
  require(!write_ && fits_in_block(phase, rows_));
  if (suits_) phases_.push(phase, touched);
}

void DecodingStep::take(const Cast& op) {
  require(op.live_rows == nullptr);
  if (op.out.wanted()) produce(op.x, op.out, {.factor = 1});
}

void DecodingStep::take(const Gather& op) {
  require(op.live_rows == nullptr && !op.second_table && op.factor > 0 && op.ids.cols >= rows_);
  produce(op.table, op.out, {.ids = op.ids.as<int32_t>(), .factor = op.factor});
}

void DecodingStep::take(const Norm& op) {
  const NormWeights& weights = op.weights;
  finish_producer();
  require(op.live_rows == nullptr && weights.kind == NormKind::rms && !weights.bias && !(op.addend && op.out.fp8));
  produce(op.x, op.out,
          {.gain = read(weights.gain),
           .addend = read(op.addend),
           .addend_stride = narrow(op.addend.stride),
           .epsilon = weights.epsilon,
           .gain_offset = weights.gain_offset},
          op.addend);
}

void DecodingStep::produce(const Tensor& x, const Layouts& out, RowSource source, const Tensor& addend) {
  finish_producer();
  require(!(out.plain && out.fp8) && !out.fp8_transposed && !out.column_sums && out.scale == nullptr);
  source.x = read(x);
  source.stride = narrow(x.stride);
  producer_ = {source, source.ids != nullptr ? Touched{.other = x} : Touched{x, addend}, out};
}

void DecodingStep::finish_producer() {
  const std::optional<Producer> producer = std::exchange(producer_, {});
  if (!producer) return;
  const Tensor& out = producer->out.plain;
  const Image image{narrow(out.cols), Form::bf16};
  require(out && out.dtype == DType::bf16 && is_aligned(out) && is_held(producer->source, image, 1));
  unwritten_.erase(out.data);
  push({.out = out.data, .out_stride = narrow(out.stride), .linear = {producer->source, image}},
       {producer->touched.input, producer->touched.other, out});
}

DecodingStep::Producer DecodingStep::producer_of(const ScaledTensor& a) {
  const bool fp8 = is_fp8(a.values.dtype);
  if (producer_ && producer_->source.addend == nullptr &&
      (fp8 ? producer_->out.fp8 : producer_->out.plain).data == a.values.data) {
    require(fp8 ? a.blocks == Blocks::rows || a.blocks == Blocks::strips : a.values.dtype == DType::bf16);
    unwritten_.insert(a.values.data);
  } else {
    produce(a.values, {}, {.factor = 1});
  }
  return std::exchange(producer_, {}).value_or(Producer{});
}

void DecodingStep::multiply(const Gemm& op, const Tensor& out, std::optional<ActivationKind> gate) {
  const ScaledTensor& b = op.b;
  require(op.settled_b && !op.low_rank && !op.a_transposed && !op.b_transposed && b.values.dtype == op.a.values.dtype &&
          is_aligned(b.values) && out && out.rows >= rows_);
  Producer producer = producer_of(op.a);
  const Form form = !is_fp8(b.values.dtype) ? Form::bf16 : b.blocks == Blocks::rows ? Form::row_scales : Form::strips;
  LinearPhase phase{producer.source, {narrow(op.depth()), form}};
  require(is_held(phase.source, phase.image, 1));
  const bool is_small =
      rows_ == 1 || rows_ * op.depth() <= (phase.source.gain != nullptr ? kMostRemadeWithNorm : kMostRemade);
  if (!is_small || !is_held(phase.source, phase.image, rows_) || producer.touched.other ||
      overlap(producer.touched.input, out)) {
    push({.linear = phase}, std::exchange(producer.touched, {}));
    phase.copies = true;
  }
  const bool squares = b.blocks == Blocks::squares;
  phase.product = {.weights = b.values.as<uint8_t>(),
                   .scales = b.scales.as<float>(),
                   .bias = read(op.bias),
                   .addend = read(op.addend),
                   .weight_stride_bytes = narrow(b.values.stride_bytes()),
                   .scale_down = squares ? narrow(b.scales.stride) : 1,
                   .scale_across = squares ? 1 : narrow(b.scales.stride),
                   .addend_stride = narrow(op.addend.stride),
                   .outputs = narrow(out.cols),
                   .least_share = narrow(out.cols / gpu_.multiprocessors),
                   .factor = op.factor,
                   .scale_shift = static_cast<uint8_t>(squares ? std::countr_zero<uint64_t>(kBlockSize) : 0),
                   .is_f32 = out.dtype == DType::f32,
                   .gated = gate.has_value(),
                   .activation = gate.value_or(ActivationKind{})};
  unwritten_.erase(out.data);
  push({.out = out.data, .out_stride = narrow(out.stride), .linear = phase}, {producer.touched.input, op.addend, out});
}

void DecodingStep::take(const Gemm& op) { multiply(op, op.out); }

void DecodingStep::take(const GemmThen<Activation>& op) {
  const auto& [gemm, next] = op;
  const int64_t cols = gemm.out.cols / 2;
  require(is_gated(next.kind) && !gemm.out && !gemm.addend && !next.cast_x.wanted() && next.live_rows == nullptr &&
          cols <= activated_.cols);
  if (!suits_) return;
  const Tensor activated = next.out.plain ? next.out.plain : activated_.slice_cols(0, cols);
  multiply(gemm, activated, next.kind);
  take(Cast{activated, next.out.without_plain()});
}

void DecodingStep::take(const GemmThen<CacheWrite>& op) {
  multiply(op.gemm, op.gemm.out);
  write_ = op.next;
  set_input(*write_, op.gemm.out);
}

void DecodingStep::take(const PagedAttention& op) {
  require(write_ && !producer_);
  if (!suits_) return;
  const CacheWrite write = *std::exchange(write_, {});
  const Heads& heads = op.heads;
  const bool fp8 = op.cache.pages.dtype == DType::e4m3;
  const Tensor& query_table = write.query_table ? write.query_table : write.rotary_table;
  require(op.rows.tile_count == 0 && op.rows.singles >= rows_ && op.q.data == write.q.data &&
          op.cache.pages.data == write.cache.pages.data && op.rows.positions.data == write.rows.positions.data &&
          (fp8 || op.cache.pages.dtype == DType::bf16) &&
          (heads.size == 64 || heads.size == 96 || heads.size == 128 || heads.size == 256) &&
          is_aligned(write.rotary_table) && is_aligned(query_table) &&
          query_table.stride == write.rotary_table.stride && write.query_norm.epsilon == write.key_norm.epsilon &&
          write.query_norm.gain_offset == write.key_norm.gain_offset && !gpu_.plain_attention);
  const CacheFormat format{fp8, heads.size};
  require(std::exchange(format_, format).value_or(format) == format);
  unwritten_.erase(op.out.data);
  read(op.out);
  AttentionPhase phase{.qkv = read(op.q),
                       .pages = op.cache.pages.as<uint8_t>(),
                       .calibration = op.cache.calibration.as<float>(),
                       .positions = op.rows.positions.as<int32_t>(),
                       .slots = write.rows.slots.as<int32_t>(),
                       .tables = op.rows.tables.as<int32_t>(),
                       .page_lists = op.rows.page_lists,
                       .angles = {query_table.as<float>(), write.rotary_table.as<float>()},
                       .gains = {read(write.query_norm.gain), read(write.key_norm.gain)},
                       .qkv_stride = narrow(op.q.stride),
                       .page_bytes = narrow(op.cache.pages.stride_bytes()),
                       .calibration_stride = narrow(op.cache.calibration.stride),
                       .angles_stride = narrow(write.rotary_table.stride),
                       .window = narrow(std::min<int64_t>(op.window, INT32_MAX)),
                       .key_heads = narrow(heads.keys),
                       .group = narrow(heads.queries / heads.keys),
                       .head_size = narrow(heads.size),
                       .epsilon = write.key_norm.epsilon,
                       .gain_offset = write.key_norm.gain_offset,
                       .scale = heads.softmax_scale() * std::numbers::log2e_v<float>,
                       .unscaled_cap = op.cap / heads.softmax_scale()};
  const int64_t pages = pages_for(op.window > 0 ? std::min(op.window, op.rows.about_longest) : op.rows.about_longest);
  const int most_splits = narrow(std::min<int64_t>(ceil_div(pages, kWorkerWarps), kMostSplits));
  phase.splits = std::clamp(gpu_.multiprocessors / (rows_ * phase.key_heads * phase.bunches()), 1, most_splits);
  require(pages <= kMostPagesOfWarp * kWorkerWarps * phase.splits);
  unwritten_.insert(op.q.data);  // the queries turn within the blocks
  Tensor qkv = op.q;
  qkv.cols += 2 * heads.key_cols();
  push({.out = op.out.data, .out_stride = narrow(op.out.stride), .attends = true, .attention = phase},
       {.input = qkv, .out = op.out});
}

void DecodingStep::take(const SoftCap& op) {
  Phase* last = phases_.last();
  require(!producer_ && last != nullptr && !last->attends && last->out == op.x.data);
  if (!suits_) return;
  Product& product = last->linear.product;
  require(product.is_f32 && product.cap == 0);
  product.cap = op.cap;
}

}  // namespace octavo::cuda::persistent
