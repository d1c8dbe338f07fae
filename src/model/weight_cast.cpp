#include "model/weight_cast.h"

#include <algorithm>

#include "ops/block_scales.h"
#include "quant/quantizer.h"

namespace octavo {
namespace {

/// The transposed layout's blocks lie along the GEMM's sum, so they cannot start anew with each part.
void cast_by_parts(const Context& context, const WeightCast& cast, const Tensor& weight) {
  Layouts transposed = cast.out;
  transposed.fp8 = {};
  context.produce(Cast{weight, transposed});
  for (size_t part = 0; part < cast.part_starts.size(); ++part) {  // in order: each zeroes some rows of the next
    const int64_t first = cast.part_starts[part];
    const int64_t count = (part + 1 < cast.part_starts.size() ? cast.part_starts[part + 1] : weight.rows) - first;
    context.produce(Cast{weight.slice_rows(first, count),
                         {.fp8 = cast.out.fp8.slice_rows(first, count),
                          .blocks = cast.out.blocks,
                          .block_scales = cast.out.block_scales.slice_cols(first, count)}});
  }
}

}  // namespace

WeightCast WeightCast::to_fp8(Arena& arena, const Request& request) {
  if (request.by_rows) return {Quantizer{.blocks = Blocks::rows}.place(arena, request.rows, request.cols, {true})};
  if (request.experts > 0) {
    Layouts out{.fp8 = arena.matrix(DType::e4m3, request.rows, request.cols), .blocks = Blocks::experts};
    out.block_scales = out.transposed_block_scales = arena.vector(DType::f32, request.experts);
    if (request.for_backward && !request.one_layout)
      out.fp8_transposed = arena.matrix(DType::e4m3, request.cols, request.rows);
    return {out};
  }
  const bool blocks = request.scale == nullptr;
  const auto starts_inside_a_square = [](const StoredWeight& part) { return part.first % kBlockSize != 0; };
  WeightCast cast;
  if (blocks && std::ranges::any_of(request.parts, starts_inside_a_square)) {
    for (const StoredWeight& part : request.parts) cast.part_starts.push_back(part.first);
    const Quantizer quantizer{.blocks = Blocks::spread_squares, .label = request.label};
    cast.out = quantizer.place(arena, request.rows, request.cols, {.transposed = request.for_backward});
    cast.out.blocks = quantizer.blocks;
    cast.out.block_scales = place_block_scales(arena, quantizer.blocks, request.rows, request.cols);
    // The last part's padding may reach past that of the whole.
    cast.out.fp8 = arena.matrix(DType::e4m3, request.rows + kPadding, request.cols).slice_rows(0, request.rows);
    return cast;
  }
  const Quantizer quantizer{
      .scale = request.scale, .blocks = blocks ? Blocks::squares : Blocks::none, .label = request.label};
  cast.out = quantizer.place(arena, request.rows, request.cols, {true, request.for_backward && !request.one_layout});
  if (blocks && request.for_backward && request.one_layout) {
    cast.out.transposed_block_scales = place_block_scales(arena, Blocks::squares, request.cols, request.rows);
  }
  return cast;
}

void WeightCast::run(const Context& context, const Tensor& weight) const {
  if (out.blocks == Blocks::experts) return context.run(CastExperts{weight, out});
  if (!part_starts.empty()) return cast_by_parts(context, *this, weight);
  const Arena::Scope scope(context.scratch);
  Layouts written = out;
  if (out.transposed_block_scales && !out.fp8_transposed) {  // only its scales are kept
    written.fp8_transposed = context.scratch.matrix(out.fp8.dtype, weight.cols, weight.rows);
  }
  context.produce(Cast{weight, written});
}

}  // namespace octavo
