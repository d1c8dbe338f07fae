#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backend/cpu/blas.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// The keys, or the values, of one head.
class CachedHead {
 public:
  CachedHead(const PagedCache& cache, const Heads& heads, int64_t head, bool values)
      : cache_(cache), size_(heads.size), head_(head), values_(values) {
    if (cache.pages.dtype != DType::e4m3) return;
    const int64_t col = (values ? heads.key_cols() : 0) + head * size_;
    centres_ = static_cast<const float*>(cache.calibration.at(0, col));
    scales_ = static_cast<const float*>(cache.calibration.at(1, col));
  }

  void store(int64_t slot, Row vector) const {
    for (int64_t i = 0; scales_ != nullptr && i < size_; ++i) vector[i] = (vector[i] - centres_[i]) / scales_[i];
    store_floats(vector, cache_.pages.dtype, at(slot));
  }

  /// [count, size], from position `first` of a sequence.
  std::vector<float> load(const int32_t* pages, int64_t first, int64_t count) const {
    std::vector<float> all(count * size_);
    for (int64_t position = first; position < first + count; ++position) {
      const Row vector = Row(all).subspan((position - first) * size_, size_);
      load_floats(at(pages[position / kPageSize] * kPageSize + position % kPageSize), cache_.pages.dtype, vector);
      for (int64_t i = 0; scales_ != nullptr && i < size_; ++i) vector[i] = centres_[i] + vector[i] * scales_[i];
    }
    return all;
  }

 private:
  void* at(int64_t slot) const {
    const int64_t offset = PagedCache::key_offset(slot, head_, size_) + (values_ ? kPageSize * size_ : 0);
    return cache_.pages.at(slot / kPageSize, offset);
  }

  const PagedCache& cache_;
  int64_t size_;
  int64_t head_;
  bool values_;
  const float* centres_ = nullptr;
  const float* scales_ = nullptr;
};

/// Over the scores from `begin` to `end`. The rest become zero.
void softmax(Row scores, int64_t begin, int64_t end) {
  const Row seen = scores.subspan(begin, end - begin);
  const float highest = *std::max_element(seen.begin(), seen.end());
  for (float& score : seen) score = std::exp(score - highest);
  const auto total = static_cast<float>(std::accumulate(seen.begin(), seen.end(), 0.0));
  for (float& weight : seen) weight /= total;
  std::ranges::fill(scores.first(begin), 0.0F);
  std::ranges::fill(scores.subspan(end), 0.0F);
}

void attend(const PagedAttention& op, const QueryTile& tile, int64_t key_head) {
  const int64_t size = op.heads.size;
  const int64_t group = op.heads.queries / op.heads.keys;
  const auto part_of = [&](const Tensor& all) {
    return all.slice_rows(tile.first_row, tile.rows).slice_cols(key_head * group * size, group * size);
  };
  const auto first_seen = [&](int64_t position) {
    return op.window > 0 ? std::max<int64_t>(position + 1 - op.window, 0) : 0;
  };
  const int64_t queries = tile.rows * group;
  std::vector<float> mixed(queries * size);
  if (tile.table >= 0) {
    const int64_t first = first_seen(tile.position);
    const int64_t count = tile.position + tile.rows - first;
    const int32_t* pages = op.rows.page_lists + tile.table;
    const std::vector<float> q = load_all(part_of(op.q));
    const std::vector<float> k = CachedHead(op.cache, op.heads, key_head, false).load(pages, first, count);
    const std::vector<float> v = CachedHead(op.cache, op.heads, key_head, true).load(pages, first, count);
    std::vector<float> weights(queries * count);
    multiply({{q.data(), size},
              {k.data(), size, true},
              weights.data(),
              count,
              queries,
              count,
              size,
              op.heads.softmax_scale()});
    for (float& score : weights) score = soft_capped(score, op.cap);
    for (int64_t query = 0; query < queries; ++query) {
      const int64_t position = tile.position + query / group;
      softmax(Row(weights).subspan(query * count, count), first_seen(position) - first, position + 1 - first);
    }
    multiply({{weights.data(), count}, {v.data(), size}, mixed.data(), size, queries, size, count});
  }
  const Tensor out = part_of(op.out);
  for (int64_t row = 0; row < out.rows; ++row) store_row(Row(mixed).subspan(row * out.cols, out.cols), out, row);
}

}  // namespace

void execute(const CacheWrite& op) {
  const Heads& heads = op.heads;
  std::vector<float> keys = load_all(op.k);
  if (op.rotary_table) {
    const auto turn = [](const Rotation& rotation, const NormWeights& norm, const Tensor& x) {
      norm.gain ? execute(NormedRope{rotation, rotation.heads, norm, norm.gain, x, x}) : execute(Rope{rotation, x});
    };
    turn({op.query_table ? op.query_table : op.rotary_table, op.rows.positions, heads.queries}, op.query_norm, op.q);
    turn({op.rotary_table, op.rows.positions, heads.keys}, op.key_norm,
         Tensor::dense(keys.data(), DType::f32, op.k.rows, op.k.cols));
  }
  for_each_row(op.v.rows, op.v.cols, [&](int64_t row, Row values) {
    const int32_t slot = op.rows.slots.as<int32_t>()[row];
    load_row(op.v, row, values);
    for (int64_t head = 0; slot >= 0 && head < heads.keys; ++head) {
      const int64_t col = head * heads.size;
      CachedHead(op.cache, heads, head, false).store(slot, Row(keys).subspan(row * op.k.cols + col, heads.size));
      CachedHead(op.cache, heads, head, true).store(slot, values.subspan(col, heads.size));
    }
  });
}

void execute(const PagedAttention& op) {
  const PagedRows& rows = op.rows;
  parallel_for((rows.tile_count > 0 ? rows.tile_count : rows.singles) * op.heads.keys, [&](int64_t index) {
    const auto item = static_cast<int32_t>(index / op.heads.keys);
    const QueryTile tile =
        rows.tile_count > 0 ? rows.tiles[item]
                            : QueryTile{item, 1, rows.positions.as<int32_t>()[item], rows.tables.as<int32_t>()[item]};
    attend(op, tile, index % op.heads.keys);
  });
}

void execute(const CopyPages& op) {
  for (const PageCopy& copy : std::span(op.copies, op.count)) {
    for (int64_t first = 0; first < op.pages.rows; first += op.part_pages) {
      std::memcpy(op.pages.at(first + copy.to), op.pages.at(first + copy.from), op.pages.row_bytes());
    }
  }
}

}  // namespace octavo::cpu
