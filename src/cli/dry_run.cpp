#include "cli/dry_run.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "core/log.h"
#include "text/utf8.h"

namespace octavo::cli {
namespace {

using nlohmann::ordered_json;

/// Of a longer stretch, only this much of each end is shown.
constexpr size_t kShownBytes = 300;

constexpr std::string_view kLegend =
    "The loss falls on the tokens in ⟦brackets⟧. Special tokens are shown as they are spelled. The same characters as\n"
    "ordinary text have a backslash before them, and so have typed brackets and backslashes.\n\n";

/// Spells examples so that a special token and the same characters typed as text look different.
class Speller {
 public:
  explicit Speller(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (is_special(id)) escaped_.push_back(tokenizer.token_text(id));
    }
  }

  bool is_special(int32_t id) const { return tokenizer_.is_special(id); }

  /// Special tokens included.
  std::string plain(std::span<const int32_t> ids) const {
    std::string text;
    for (const int32_t id : ids) text += tokenizer_.token_text(id);
    return replace_invalid_utf8(text);
  }

  /// On one line, as the legend says.
  std::string marked(const MarkedIds& sample) const {
    std::string text;
    for (size_t first = 0, end = 0; first < sample.ids.size(); first = end) {
      while (end < sample.ids.size() && sample.is_answer[end] == sample.is_answer[first]) ++end;
      const std::string part = stretch(std::span(sample.ids).subspan(first, end - first));
      text += sample.is_answer[first] ? "⟦" + part + "⟧" : part;
    }
    return text;
  }

 private:
  std::string stretch(std::span<const int32_t> ids) const {
    std::string text;
    std::vector<bool> typed;  // for each byte
    for (const int32_t id : ids) {
      text += tokenizer_.token_text(id);
      typed.resize(text.size(), !is_special(id));
    }
    std::string line;
    const auto show = [&](size_t first, size_t end) {
      for (size_t at = first; at < end; ++at) {
        const auto starts_here = [&](const std::string& one) { return text.compare(at, one.size(), one) == 0; };
        if (typed[at] && std::ranges::any_of(escaped_, starts_here)) line += '\\';
        if (const auto byte = static_cast<uint8_t>(text[at]); byte < ' ') {
          line += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
        } else {
          line += text[at];
        }
      }
    };
    const bool is_long = text.size() > 3 * kShownBytes;
    show(0, is_long ? character_start(text, kShownBytes) : text.size());
    if (is_long) {
      line += " … ";
      show(character_start(text, text.size() - kShownBytes), text.size());
    }
    return replace_invalid_utf8(line);
  }

  const Tokenizer& tokenizer_;
  std::vector<std::string> escaped_{"\\", "⟦", "⟧"};
};

std::string text_of(const Speller& speller, std::string_view title, const Dataset& data) {
  std::string text;
  for (const InputReport& input : data.inputs) {
    text += fmt::format("{} {}: {}{}, {} trained", title, input.name,
                        input.has_examples ? format_count(input.examples, "example") + ", " : "",
                        format_count(input.tokens, "token"), format_count(input.trained_tokens));
    for (const auto& [count, what] : {std::pair(input.rendered_chats, "read as a chat"),
                                      {input.left_out.bad, "bad"},
                                      {input.left_out.one_sided, "one-sided"},
                                      {std::reduce(input.noise.begin(), input.noise.end()), "noisy"},
                                      {input.too_long, "too long"},
                                      {input.held_out, "held out"},
                                      {input.overlapping, "with a held-out source"}}) {
      if (count > 0) text += fmt::format("; {} {}", format_count(count), what);
    }
    if (input.held_out_files > 0)
      text += fmt::format("; {} left out", format_count(input.held_out_files, "held-out file"));
    if (!input.directions.empty()) text += "; " + Translation{.pairs = input.directions}.describe_pairs();
    text += '\n';
    for (const MarkedIds& sample : input.samples) text += fmt::format("  {}\n", speller.marked(sample));
    text += '\n';
  }
  return text;
}

ordered_json json_of(const Speller& speller, const Dataset& data) {
  ordered_json inputs = ordered_json::array();
  for (const InputReport& input : data.inputs) {
    ordered_json samples = ordered_json::array();
    for (const MarkedIds& sample : input.samples) {
      std::vector<bool> special;
      special.reserve(sample.ids.size());
      for (const int32_t id : sample.ids) special.push_back(speller.is_special(id));
      samples.push_back({{"ids", sample.ids},
                         {"trained", sample.is_answer},
                         {"special", special},
                         {"text", speller.plain(sample.ids)},
                         {"shown", speller.marked(sample)}});
    }
    ordered_json directions = ordered_json::array();
    for (const LanguagePair& pair : input.directions) directions.push_back(ordered_json::array({pair.from, pair.to}));
    ordered_json noise;
    for (size_t cause = 0; cause < kNoiseNames.size(); ++cause) noise[kNoiseNames[cause]] = input.noise[cause];
    inputs.push_back({{"name", input.name},
                      {"examples", input.examples},
                      {"tokens", input.tokens},
                      {"trained_tokens", input.trained_tokens},
                      {"read_as_chats", input.rendered_chats},
                      {"bad_rows", input.left_out.bad},
                      {"one_sided_rows", input.left_out.one_sided},
                      {"noisy_rows", noise},
                      {"long_examples", input.too_long},
                      {"held_out", input.held_out},
                      {"overlapping", input.overlapping},
                      {"held_out_files", input.held_out_files},
                      {"directions", directions},
                      {"samples", samples}});
  }
  return inputs;
}

}  // namespace

std::string DryRun::to_text() const {
  const Speller speller(tokenizer);
  std::string text = std::string(kLegend) + text_of(speller, "Data", data);
  if (valid != nullptr) text += text_of(speller, "Validation", *valid);
  return text + fmt::format("Memory plan: {}.\n", memory.describe());
}

ordered_json DryRun::to_json() const {
  const Speller speller(tokenizer);
  return {{"data", json_of(speller, data)},
          {"valid", valid != nullptr ? json_of(speller, *valid) : ordered_json::array()},
          {"rows", data.loader.sizes().rows},
          {"longest_document", shape.longest},
          {"most_documents", shape.documents},
          {"planned_gib", static_cast<double>(memory.total()) / 0x1p30}};
}

}  // namespace octavo::cli
