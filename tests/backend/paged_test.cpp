#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

/// A sequence of `length` tokens, of which the last `count` ask.
struct Asking {
  int32_t length;
  int32_t count = 1;
};

struct PagedCase {
  DType dtype;
  DType cache;
  Heads heads;
  std::vector<Asking> sequences;  ///< singles first
  int64_t window = 0;
  bool turns = true;
  float cap = 0;
};

/// Writes whole sequences to scattered pages, and then attends with their last rows and one row of padding.
class PagedRun {
 public:
  PagedRun(Backend& backend, const PagedCase& c) : bench_(backend), c_(c) {
    for (const Asking& sequence : c.sequences) {
      for (int32_t position = 0; position < sequence.length; ++position) positions_.push_back(position);
      tables_.push_back(static_cast<int32_t>(page_lists_.size()));
      page_lists_.resize(page_lists_.size() + pages_for(sequence.length));
    }
    std::iota(page_lists_.begin(), page_lists_.end(), 0);
    std::ranges::sort(page_lists_, {}, [](int32_t page) { return random_bits(3, page); });
    write();
    attend();
  }

  Floats out;

  /// From the keys and values as they were before the cache.
  Floats by_definition() const {
    const Heads& heads = c_.heads;
    Floats expected(out.size());
    for (size_t row = 1; row < sources_.size(); ++row) {
      const int64_t seen = positions_[sources_[row]] + 1;
      const int64_t count = c_.window > 0 ? std::min(seen, c_.window) : seen;
      for (int64_t head = 0; head < heads.queries; ++head) {
        mix(sources_[row], head, count, &expected[(row * heads.queries + head) * heads.size]);
      }
    }
    return expected;
  }

 private:
  int64_t cols() const { return c_.heads.query_cols() + 2 * c_.heads.key_cols(); }

  void mix(int64_t source, int64_t head, int64_t count, float* to) const {
    const Heads& heads = c_.heads;
    const int64_t key_col = heads.query_cols() + head / (heads.queries / heads.keys) * heads.size;
    const float* q = &turned_[source * cols() + head * heads.size];
    double total = 0;
    for (int64_t key = source + 1 - count; key <= source; ++key) {
      const float* k = &turned_[key * cols() + key_col];
      const double score = std::inner_product(q, q + heads.size, k, 0.0) * heads.softmax_scale();
      const double weight = std::exp(c_.cap > 0 ? c_.cap * std::tanh(score / c_.cap) : score);
      for (int64_t i = 0; i < heads.size; ++i) to[i] += static_cast<float>(weight * k[heads.key_cols() + i]);
      total += weight;
    }
    for (int64_t i = 0; i < heads.size; ++i) to[i] /= static_cast<float>(total);
  }

  Tensor rotary_table() {
    Floats angles;
    for (int64_t position = 0; position <= std::ranges::max(positions_); ++position) {
      for (int64_t i = 0; i < c_.heads.size; ++i) {
        const double angle = static_cast<double>(position) / static_cast<double>(1 + 9 * (i % (c_.heads.size / 2)));
        angles.push_back(static_cast<float>(i < c_.heads.size / 2 ? std::cos(angle) : std::sin(angle)));
      }
    }
    return bench_.of(DType::f32, std::ssize(angles) / c_.heads.size, angles);
  }

  void write() {
    const Heads& heads = c_.heads;
    cache_.pages = bench_.empty(c_.cache, std::ssize(page_lists_), PagedCache::page_elements(heads));
    Floats calibration(4 * heads.key_cols());
    for (int64_t col = 0; col < 2 * heads.key_cols(); ++col) {
      calibration[col] = c_.cap > 0 && col < heads.key_cols() ? 0 : 0.3F * random_normal(4, col);
      calibration[2 * heads.key_cols() + col] = 0.03F * static_cast<float>(1 + col % 5);
    }
    if (is_fp8(c_.cache)) cache_.calibration = bench_.of(DType::f32, 2, calibration);
    std::vector<int32_t> slots;
    for (size_t i = 0; i < tables_.size(); ++i) {
      for (int32_t at = 0; at < c_.sequences[i].length; ++at) {
        slots.push_back(static_cast<int32_t>(page_lists_[tables_[i] + at / kPageSize] * kPageSize + at % kPageSize));
      }
    }
    qkv_ = bench_.random(c_.dtype, std::ssize(slots), cols());
    const Tensor table = c_.turns ? rotary_table() : Tensor{};
    const Tensor exact = bench_.of(DType::f32, qkv_.rows, bench_.read(qkv_));
    const PagedRows rows{bench_.ids(positions_), bench_.ids(slots), bench_.ids(slots)};
    if (c_.turns) bench_.run(Rope{{table, rows.positions, heads.queries + heads.keys}, exact});
    turned_ = bench_.read(exact);
    bench_.run(CacheWrite{heads, table, qkv_.slice_cols(0, heads.query_cols()),
                          qkv_.slice_cols(heads.query_cols(), heads.key_cols()),
                          qkv_.slice_cols(cols() - heads.key_cols(), heads.key_cols()), cache_, rows});
  }

  void attend() {
    std::vector<int32_t> positions{0};
    std::vector<int32_t> tables{-1};
    std::vector<QueryTile> tiles;
    const auto tile_rows = static_cast<int32_t>(rows_in_tile(c_.heads));
    int64_t end = 0;
    for (size_t i = 0; i < tables_.size(); ++i) {
      const auto [length, count] = c_.sequences[i];
      end += length;
      for (int32_t n = 0; n < count; ++n) {
        const auto row = static_cast<int32_t>(positions.size());
        if (count > 1 && n % tile_rows == 0)
          tiles.push_back({row, std::min(tile_rows, count - n), length - count + n, tables_[i]});
        sources_.push_back(end - count + n);
        positions.push_back(length - count + n);
        tables.push_back(tables_[i]);
      }
    }
    const Tensor q = bench_.empty(c_.dtype, std::ssize(sources_), c_.heads.query_cols());
    bench_.run(
        Gather{.table = qkv_.slice_cols(0, q.cols), .ids = bench_.ids({sources_.begin(), sources_.end()}), .out = {q}});
    const int64_t singles = tiles.empty() ? q.rows : tiles.front().first_row;
    PagedAttention op{c_.heads,
                      q,
                      cache_,
                      {bench_.ids(positions), bench_.ids(tables), bench_.ids(tables), bench_.put(page_lists_), singles,
                       nullptr, 0, singles, std::ranges::max(positions) + 1},
                      bench_.empty(c_.dtype, q.rows, q.cols),
                      c_.window,
                      c_.cap};
    op.rows.tiles = bench_.put(tiles);
    PagedAttention tiled = op;
    tiled.rows.tile_count = std::ssize(tiles);
    op.beside_tiles = !tiles.empty();
    Arena none(op.out.data, 0);  // and no wait between the two
    if (op.beside_tiles) bench_.backend().run(tiled, none);
    bench_.backend().run(op, none);
    out = bench_.read(op.out);
  }

  Bench bench_;
  const PagedCase& c_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> tables_;
  std::vector<int32_t> page_lists_;
  std::vector<int64_t> sources_{0};  ///< each asking row's place among the written ones
  PagedCache cache_;
  Tensor qkv_;
  Floats turned_;
};

std::vector<PagedCase> cases() {
  std::vector<Asking> many;
  many.reserve(300);
  for (int32_t i = 0; i < 300; ++i) many.push_back({2 + i * 7 % 40, i < 220 ? 1 : 2 + i * 7 % 40});
  std::vector<PagedCase> all{{DType::f32, DType::f32, {6, 2, 14}, {{1}, {37}, {45, 45}, {50, 7}}, 20},
                             {DType::f32, DType::e4m3, {2, 2, 7}, {{17}, {33, 20}}, 0, false},
                             {DType::f32, DType::bf16, {1, 1, 256}, {{16}, {3, 3}}, 0, true, 1.5F}};
  for (const DType cache : {DType::bf16, DType::e4m3}) {
    all.insert(all.end(), {{DType::bf16, cache, {8, 2, 128}, {{1}, {16}, {17}, {1100}, {200, 200}, {333, 70}, {64, 5}}},
                           {DType::bf16, cache, {7, 1, 64}, {{300}, {31}, {150, 150}, {400, 19}}, 70},
                           {DType::bf16, cache, {12, 1, 128}, {{70}, {90, 90}}, 33},
                           {DType::bf16, cache, {4, 4, 64}, many, 0, false},
                           {DType::bf16, cache, {2, 2, 64}, {{129}, {300, 260}}},
                           {DType::bf16, cache, {8, 4, 256}, {{1}, {17}, {1100}, {200, 200}, {333, 70}}},
                           {DType::bf16, cache, {3, 1, 256}, {{300}, {31}, {150, 150}, {400, 19}}, 70, true, 1.5F},
                           {DType::bf16, cache, {2, 1, 256}, many, 0, false},
                           {DType::bf16, cache, {4, 4, 96}, {{1}, {17}, {1100}, {200, 200}, {333, 70}}},
                           {DType::bf16, cache, {6, 2, 96}, {{300}, {31}, {150, 150}, {400, 19}}, 70},
                           {DType::bf16, cache, {4, 2, 128}, {{300}, {150, 150}}, 0, true, 1.5F},
                           {DType::bf16, cache, {4, 2, 32}, {{40}, {35, 35}}}});
  }
  return all;
}

class PagedTest : public OnEachDevice {};

TEST_P(PagedTest, AttentionOnScatteredPagesFollowsItsDefinition) {
  for (const PagedCase& c : cases()) {
    SCOPED_TRACE(::testing::Message() << name_of(c.cache) << ", " << c.heads.queries << " heads of " << c.heads.size);
    const PagedRun run(backend(), c);
    // E4M3 rounds keys and values by 2.7% each. BF16 rounds queries, keys, weights and the result.
    const double rounding = c.cache == DType::f32 ? 1e-5 : 6e-3;
    EXPECT_LT(relative_error(run.out, run.by_definition()), is_fp8(c.cache) ? 0.05 : rounding);
    if (!is_reference()) {
      EXPECT_LT(relative_error(run.out, PagedRun(reference_bench().backend(), c).out), tolerance_of(c.cache));
    }
  }
}

TEST_P(PagedTest, ACopyReachesEveryLayerAndNoOtherPage) {
  const Heads heads{2, 2, 6};
  constexpr int64_t kPages = 4;
  Bench bench(backend());
  const CopyPages op{bench.random(DType::bf16, 3 * kPages, PagedCache::page_elements(heads)), kPages, 2 * heads.keys,
                     bench.put<PageCopy>({{3, 0, 5}, {3, 1, 15}}), 2};
  const Floats before = bench.read(op.pages);
  bench.run(op);
  const Floats after = bench.read(op.pages);
  for (int64_t i = 0; i < std::ssize(after); ++i) {
    const int64_t page = i / op.pages.cols % kPages;
    if (page < 2 && i / heads.size % kPageSize >= (page == 0 ? 5 : 15)) continue;
    ASSERT_EQ(after[i], before[page < 2 ? i + (3 - page) * op.pages.cols : i]) << i;
  }
  std::vector<int32_t> tokens(kPages * kPageSize);
  std::iota(tokens.begin(), tokens.end(), 0);
  const Tensor contents = Tensor::dense(bench.put(tokens), DType::i32, kPages, kPageSize);
  bench.run(CopyPages{contents, kPages, 1, op.copies, 2});
  EXPECT_EQ(bench.get(contents.as<int32_t>() + kPageSize + 14), 3 * kPageSize + 14);
}

OCTAVO_ON_EACH_DEVICE(PagedTest);

}  // namespace
}  // namespace octavo::testing
