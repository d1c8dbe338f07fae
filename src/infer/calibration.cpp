#include "infer/calibration.h"

#include <cmath>
#include <numeric>

#include "ops/transfer.h"

namespace octavo {
namespace {

/// FP8 has a floating point, so room for values that the text did not show costs next to no precision.
constexpr float kHeadroom = 8;

constexpr std::string_view kText =
    "The ferry left at 6:45, and nobody on the quay had expected rain. \"Could you tell me,\" she asked, \"why the "
    "tide "
    "turns twice a day?\" He thought it over, then drew the Moon on a napkin.\n\nMorgen früh fahren wir über die "
    "Brücke. 明日の朝、橋を渡ります。La marée monte vite.\n\ndef mean(values):\n    return sum(values) / "
    "len(values)\n\n"
    "Prices rose by 3.2% in 2019, while the number of passengers fell to about 48,000. The council will publish its "
    "report next week, and most of the town expects the old timetable to return.";

constexpr std::string_view kMoreText =
    "\n\nWhen she came back to the house that evening, the lamps were not yet lit, and her brother was sitting by the "
    "window with the letter on his knee. He did not look up. \"I suppose you have heard,\" he said at last, and she "
    "answered that she had heard nothing, for she had been all day at the mill and had spoken to no one. It was a "
    "long time since they had been alone together, and neither of them knew how to begin.\n\n"
    "Bread rises because yeast feeds on the sugars in flour and gives off carbon dioxide. Kneading develops the "
    "gluten, a network of proteins that traps the gas in small bubbles. In a cold kitchen the process takes longer, "
    "but many bakers prefer the flavour that a slow rise gives.\n\n"
    "Question: A train travels 180 km in two and a half hours. What is its average speed?\n"
    "Answer: Divide the distance by the time. 180 / 2.5 = 72, so the average speed is 72 km per hour.\n\n"
    "Dear customer,\nThank you for your order. Unfortunately, one of the items is out of stock, and we expect a new "
    "delivery within ten days. If you would rather not wait, please reply to this message and we will refund the "
    "full amount.\n\n"
    "The company said on Tuesday that it would close two of its factories by the end of the year, after a third "
    "quarter in which sales fell more sharply than analysts had predicted. Union leaders called for talks with the "
    "government, which has so far declined to comment.\n\n"
    "To install the package, open a terminal and run the following command. If you see an error about permissions, "
    "check that you are allowed to write to the folder, and then try again.";

void read_tokens(Runner& runner, std::span<const int32_t> tokens) {
  StepPlan plan{.page_lists = std::vector<int32_t>(pages_for(std::ssize(tokens)))};
  std::iota(plan.page_lists.begin(), plan.page_lists.end(), 0);
  for (int64_t first = 0; first < std::ssize(tokens); first += runner.most_tokens()) {
    const int64_t count = std::min(runner.most_tokens(), std::ssize(tokens) - first);
    plan.tokens.assign(&tokens[first], &tokens[first] + count);
    plan.spans = {{.count = static_cast<int32_t>(count),
                   .position = static_cast<int32_t>(first),
                   .state = first > 0 ? 0 : StateMove::kNone,
                   .stops = 1}};
    plan.state_stops = {{static_cast<int32_t>(count), 0}};
    runner.launch(plan);
    runner.collect();
  }
}

/// The keys or the values of one head: `row_of(token)`. RoPE turns so many of its columns.
///
/// Some models' keys, as Qwen's, have columns far from zero that hardly vary. Uncentred, their rounding would drown
/// the others. A turning key can come to point anywhere in the plane of its pair of columns.
template <class RowOf>
void fit_head(const RowOf& row_of, int64_t tokens, int64_t turned, bool is_centred, std::span<float> centres,
              std::span<float> scales) {
  const int64_t size = std::ssize(centres);
  const int64_t pairs = turned / 2;
  std::vector<float> sums(size);
  std::vector<float> squares(size);  // the largest, of a pair in its first column
  // Row by row, so that it vectorizes: GRPO calibrates before every step.
  for (int64_t token = 0; token < tokens; ++token) {
    const float* row = row_of(token);
    for (int64_t col = 0; col < size; ++col) sums[col] += row[col];
    for (int64_t col = 0; col < pairs; ++col)
      squares[col] = std::max(squares[col], row[col] * row[col] + row[col + pairs] * row[col + pairs]);
    for (int64_t col = turned; col < size; ++col) squares[col] = std::max(squares[col], row[col] * row[col]);
  }
  for (int64_t col = 0; col < size; ++col) {
    centres[col] = is_centred ? sums[col] / static_cast<float>(tokens) : 0;
    scales[col] = std::sqrt(squares[col < turned ? col % pairs : col]) + std::abs(centres[col]);
  }
  // A column that this text left quiet need not stay so.
  std::vector<float> sorted(scales.begin(), scales.end());
  std::ranges::sort(sorted, {}, [](float reach) { return bits_of(reach); });
  const float least = std::max(sorted[size / 2], 1e-10F);
  for (float& scale : scales) scale = std::max(scale, least) * kHeadroom / fp8_largest(DType::e4m3);
}

}  // namespace

std::string ordinary_text() { return std::string(kText).append(kMoreText); }

std::vector<int32_t> calibration_tokens(const std::optional<Tokenizer>& tokenizer, const ModelConfig& config) {
  const int64_t count = calibration_length(config);
  std::vector<int32_t> ids = tokenizer ? tokenizer->encode(kText) : std::vector<int32_t>{};
  ids.resize(std::min(std::ssize(ids), count * 3 / 4));
  const int64_t known = tokenizer ? std::min<int64_t>(tokenizer->size(), config.vocabulary) : config.vocabulary;
  while (std::ssize(ids) < count) ids.push_back(static_cast<int32_t>(random_bits(0, ids.size()) % known));
  return ids;
}

void calibrate(Backend& backend, const ModelConfig& config, std::span<const int32_t> tokens, Runner& runner,
               const KvCache& exact, const KvCache& fp8) {
  read_tokens(runner, tokens);
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    if (config.layers[layer].delta_net() != nullptr) continue;
    const AttentionSpec& attention = config.layers[layer].attention();
    const Heads& heads = attention.heads;
    const std::vector<float> pages = read_floats(backend, exact.layers[layer].cache.pages);
    std::vector<float> fitted(4 * heads.key_cols());
    for (int64_t index = 0; index < 2 * heads.keys; ++index) {
      const bool values = index >= heads.keys;
      const auto row_of = [&](int64_t token) {
        return &pages[token / kPageSize * exact.frames.cols + (values ? kPageSize * heads.size : 0) +
                      PagedCache::key_offset(token, index % heads.keys, heads.size)];
      };
      fit_head(row_of, std::ssize(tokens), !values && attention.rope ? 2 * attention.rope->pairs(heads.size) : 0,
               values || attention.cap == 0,  // a soft cap would see the shift of the scores

               std::span(fitted).subspan(index * heads.size, heads.size),
               std::span(fitted).subspan(2 * heads.key_cols() + index * heads.size, heads.size));
    }
    write_floats(backend, fitted, fp8.layers[layer].cache.calibration);
  }
}

}  // namespace octavo
