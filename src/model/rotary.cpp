#include "model/rotary.h"

#include <cmath>

#include "core/error.h"
#include "ops/transfer.h"

namespace octavo {
namespace {

/// With `growth`, it is the queries' own.
std::vector<float> table_of(const Rotary& rotary, int64_t positions, double growth) {
  const std::vector<double> frequencies = rotary.rope.frequencies(rotary.head_size, false);
  const int64_t pairs = std::ssize(frequencies);
  std::vector<float> table(positions * 2 * pairs);
  for (int64_t position = 0; position < positions; ++position) {
    const int64_t contexts = growth != 0 ? position / rotary.rope.original_context : 0;
    const auto factor = static_cast<float>(rotary.magnitude * (1 + growth * std::log1p(contexts)));
    for (int64_t pair = 0; pair < pairs; ++pair) {
      // In FP32, as published models were trained.
      const float angle = static_cast<float>(position) * static_cast<float>(frequencies[pair]);
      table[2 * position * pairs + pair] = factor * std::cos(angle);
      table[(2 * position + 1) * pairs + pair] = factor * std::sin(angle);
    }
  }
  return table;
}

}  // namespace

std::optional<Rotary> Rotary::of(const AttentionSpec& attention) {
  if (attention.scale && (!attention.rope || attention.rope->rotated_share != 1))
    fail("only a layer with RoPE on whole heads can have a scale of its own");
  if (!attention.rope) return std::nullopt;
  const double usual_divisor = std::sqrt(static_cast<double>(attention.heads.size));
  return Rotary{*attention.rope, attention.heads.size,
                attention.rope->magnitude * (attention.scale ? std::sqrt(*attention.scale * usual_divisor) : 1)};
}

RotaryTables Rotary::place(Arena& arena, int64_t positions) const {
  const int64_t pairs = rope.pairs(head_size);
  const bool passes_original = positions > rope.original_context;
  if (rope.depends_on_length() && passes_original) {
    return {.by_length = {arena.matrix(DType::f32, 2, pairs), rope.original_context,
                          rope.kind == RopeKind::dynamic ? static_cast<float>(rope.factor) : 0,
                          static_cast<float>(magnitude)}};
  }
  const auto table = [&] { return arena.matrix(DType::f32, positions, 2 * pairs); };
  return {table(), rope.query_growth != 0 && passes_original ? table() : Tensor{}};
}

void Rotary::upload(Backend& backend, const RotaryTables& tables) const {
  if (tables.query_table)
    write_floats(backend, table_of(*this, tables.table.rows, rope.query_growth), tables.query_table);
  if (tables.table) return write_floats(backend, table_of(*this, tables.table.rows, 0), tables.table);
  std::vector<float> both;
  for (const bool is_long : {false, true}) {
    for (const double frequency : rope.frequencies(head_size, is_long)) both.push_back(static_cast<float>(frequency));
  }
  write_floats(backend, both, tables.by_length.frequencies);
}

}  // namespace octavo
