#include "cli/dry_run.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "text/utf8.h"

namespace octavo::cli {
namespace {

using nlohmann::ordered_json;

/// Of a longer stretch, only this much of each end is shown.
constexpr size_t kShownBytes = 300;

/// Special tokens included.
std::string spell(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
  std::string text;
  for (const int32_t id : ids) text += tokenizer.token_text(id);
  return replace_invalid_utf8(text);
}

std::string with_escapes(std::string text) {
  if (text.size() > 3 * kShownBytes) {
    const size_t head = character_start(text, kShownBytes);
    text.replace(head, character_start(text, text.size() - kShownBytes) - head, " … ");
  }
  std::string line;
  for (const unsigned char byte : text) {
    if (byte >= ' ') {
      line += static_cast<char>(byte);
    } else {
      line += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    }
  }
  return line;
}

std::string marked_text(const Tokenizer& tokenizer, const MarkedIds& sample) {
  std::string text;
  for (size_t first = 0, end = 0; first < sample.ids.size(); first = end) {
    while (end < sample.ids.size() && sample.is_answer[end] == sample.is_answer[first]) ++end;
    const std::string stretch = with_escapes(spell(tokenizer, std::span(sample.ids).subspan(first, end - first)));
    text += sample.is_answer[first] ? "⟦" + stretch + "⟧" : stretch;
  }
  return text;
}

std::string text_of(const Tokenizer& tokenizer, std::string_view title, const Dataset& data) {
  std::string text;
  for (const InputReport& input : data.inputs) {
    text += fmt::format("{} {}: {}{}, {} trained", title, input.name,
                        input.has_examples ? format_count(input.examples, "example") + ", " : "",
                        format_count(input.tokens, "token"), format_count(input.trained_tokens));
    for (const auto& [count, what] : {std::pair(input.left_out.bad, "bad"),
                                      {input.left_out.one_sided, "one-sided"},
                                      {input.too_long, "too long"},
                                      {input.held_out, "held out"},
                                      {input.overlapping, "with a held-out source"}}) {
      if (count > 0) text += fmt::format("; {} {}", format_count(count), what);
    }
    text += '\n';
    for (const MarkedIds& sample : input.samples) text += fmt::format("  {}\n", marked_text(tokenizer, sample));
    text += '\n';
  }
  return text;
}

ordered_json json_of(const Tokenizer& tokenizer, const Dataset& data) {
  ordered_json inputs = ordered_json::array();
  for (const InputReport& input : data.inputs) {
    ordered_json samples = ordered_json::array();
    for (const MarkedIds& sample : input.samples) {
      samples.push_back({{"ids", sample.ids}, {"trained", sample.is_answer}, {"text", spell(tokenizer, sample.ids)}});
    }
    inputs.push_back({{"name", input.name},
                      {"examples", input.examples},
                      {"tokens", input.tokens},
                      {"trained_tokens", input.trained_tokens},
                      {"bad_rows", input.left_out.bad},
                      {"one_sided_rows", input.left_out.one_sided},
                      {"long_examples", input.too_long},
                      {"held_out", input.held_out},
                      {"overlapping", input.overlapping},
                      {"samples", samples}});
  }
  return inputs;
}

}  // namespace

std::string DryRun::to_text() const {
  std::string text = "The loss falls on the tokens in ⟦brackets⟧.\n\n" + text_of(tokenizer, "Data", data);
  if (valid != nullptr) text += text_of(tokenizer, "Validation", *valid);
  return text + fmt::format("Memory plan: {}.\n", memory.describe());
}

ordered_json DryRun::to_json() const {
  return {{"data", json_of(tokenizer, data)},
          {"valid", valid != nullptr ? json_of(tokenizer, *valid) : ordered_json::array()},
          {"rows", data.loader.sizes().rows},
          {"longest_document", shape.longest},
          {"most_documents", shape.documents},
          {"planned_gib", static_cast<double>(memory.total()) / 0x1p30}};
}

}  // namespace octavo::cli
