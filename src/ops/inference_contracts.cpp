#include "ops/contract.h"

namespace octavo {
namespace {

void check_pages(const Contract& contract, const Heads& heads, const Tensor& pages) {
  contract.require(heads.keys > 0 && heads.queries % heads.keys == 0, "the key heads must divide the query heads");
  contract.require(heads.size <= kLargestHeadSize, "the head size is above 256");
  contract.require(pages && pages.cols == PagedCache::page_elements(heads), "a page does not fit the heads");
  contract.require(is_plain(pages.dtype) || pages.dtype == DType::e4m3, "pages must be E4M3, BF16 or FP32");
  contract.has_padding("pages", pages);
}

void check_contents(const Contract& contract, const Tensor& contents) {
  contract.require(contents && contents.dtype == DType::i32 && contents.stride == kPageSize,
                   "contents must be int32, with a row for each page");
}

template <class Paged>
void check_paged(const Contract& contract, const Paged& op) {
  check_pages(contract, op.heads, op.cache.pages);
  contract.plain("q", op.q, op.q.rows, op.heads.query_cols());
  if (op.cache.pages.dtype == DType::e4m3) {
    contract.plain("calibration", op.cache.calibration, 2, 2 * op.heads.key_cols());
    contract.has_padding("calibration", op.cache.calibration);
    contract.require(op.cache.calibration.dtype == DType::f32, "the calibration must be FP32");
  }
  contract.vector("positions", op.rows.positions, DType::i32, op.q.rows);
  contract.vector("slots", op.rows.slots, DType::i32, op.q.rows);
  contract.vector("tables", op.rows.tables, DType::i32, op.q.rows);
}

}  // namespace

void CacheWrite::check() const {
  const Contract contract("cache_write");
  check_paged(contract, *this);
  contract.plain("k", k, q.rows, heads.key_cols());
  contract.plain("v", v, q.rows, heads.key_cols());
  if (rotary_table) contract.rotation({rotary_table, rows.positions, heads.queries}, q);
  contract.require(!rotary_table || rotary_table.cols == heads.size, "whole heads must turn");
  contract.optional("query_table", query_table, rotary_table.rows, rotary_table.cols);
  if (!query_norm.gain && !key_norm.gain) return;
  contract.require(static_cast<bool>(rotary_table), "normalized heads must turn");
  contract.plain("query gain", query_norm.gain, 1, heads.size);
  contract.plain("key gain", key_norm.gain, 1, heads.size);
}

void PagedAttention::check() const {
  const Contract contract("paged_attention");
  check_paged(contract, *this);
  contract.plain("out", out, q.rows, q.cols);
  contract.require(rows.page_lists != nullptr, "the page lists are absent");
  contract.require(rows.singles <= q.rows && rows.singles + rows.tile_count > 0, "it needs singles or tiles");
  contract.require(rows.about_singles <= rows.singles && (rows.about_singles > 0) == (rows.singles > 0),
                   "about_singles must lie among the singles");
}

void CopyPages::check() const {
  const Contract contract("copy_pages");
  contract.require(pages && pages.stride == pages.cols && pages.cols % (runs * kPageSize) == 0,
                   "pages must be dense runs");
  contract.require(part_pages > 0 && pages.rows % part_pages == 0, "the parts must be equal");
  contract.require(copies != nullptr && count > 0, "there is nothing to copy");
}

void Sample::check() const {
  const Contract contract("sample");
  contract.plain("logits", logits);
  contract.require(logits.dtype == DType::f32, "the logits must be FP32");
  contract.has_padding("logits", logits);
  check_contents(contract, contents);
  contract.require(params != nullptr && page_lists != nullptr && chosen != nullptr && alternatives != nullptr,
                   "a pointer is absent");
  if (steering == nullptr) return;
  contract.require(masks && masks.dtype == DType::i32 && masks.cols == mask_words(logits.cols) && biases != nullptr,
                   "steering needs masks with a bit for each logit, and biases");
}

void AddAdapters::check() const {
  const Contract contract("add_adapters");
  contract.plain("x", x);
  contract.plain("y", y, x.rows, y.cols);
  const int64_t slots = bank.b.rows / y.cols;
  contract.plain("b", bank.b, slots * y.cols, round_up(bank.b.cols, kRankStep));
  contract.plain("a", bank.a, bank.first_of_a(slots, 0), x.cols);
  contract.optional("activated", activated, y.rows, y.cols / 2);
  contract.require(!activated || (is_gated(activation) && y.cols % 2 == 0), "the activation must be gated");
  contract.require(bank.part_of(y.cols - 1) + 1 == bank.parts, "the parts must divide the outputs");
  contract.require(tiles && tiles.all != nullptr, "there are no tiles");
}

void PlaceTokens::check() const {
  const Contract contract("place_tokens");
  contract.vector("tokens", tokens, DType::i32, tokens.cols);
  contract.vector("slots", slots, DType::i32, tokens.cols);
  check_contents(contract, contents);
  contract.require(chosen != nullptr, "the choices are absent");
}

void LocalIds::check() const {
  const Contract contract("local_ids");
  contract.vector("ids", ids, DType::i32, ids.cols);
  contract.vector("out", out, DType::i32, ids.cols);
}

}  // namespace octavo
