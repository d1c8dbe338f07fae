#include "text/tokenizer/pipeline.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace octavo {
namespace {

using nlohmann::json;

constexpr size_t kMostSteps = 16;  // of a pre-tokenizer, which recurses through them
constexpr size_t kMostBeginIds = 256;

/// The steps of a part, with each `Sequence` opened.
std::vector<json> steps_of(const json& part, const char* list_key) {
  if (part.is_null()) return {};
  if (type_of(part) != "Sequence") return std::vector<json>(1, part);
  std::vector<json> steps;
  for (const json& inner : part.at(list_key)) std::ranges::move(steps_of(inner, list_key), std::back_inserter(steps));
  return steps;
}

bool is_string(const json& value, std::string_view text) {
  return value.is_string() && value.get<std::string_view>() == text;
}

bool replaces(const json& step, std::string_view from, std::string_view to) {
  return type_of(step) == "Replace" && is_string(field_of(step.at("pattern"), "String"), from) &&
         is_string(step.at("content"), to);
}

class PipelineParser {
 public:
  explicit PipelineParser(const TokenizerSource& source) : source_(source) {}

  Pipeline parse(const json& file) {
    // `truncation` and `padding` are left over from the last call before saving. transformers resets them in each.
    parse_pre_tokenizer(steps_of(field_of(file, "pre_tokenizer"), "pretokenizers"));
    for (const json& step : steps_of(field_of(file, "normalizer"), "normalizers")) add_normalizer(step);
    for (const json& step : steps_of(field_of(file, "post_processor"), "processors")) add_post_processor(step);
    parse_decoder(steps_of(field_of(file, "decoder"), "decoders"));
    return std::move(pipeline_);
  }

 private:
  bool byte_level() const { return pipeline_.family != TokenizerFamily::sentence_piece; }

  void parse_pre_tokenizer(const std::vector<json>& steps) {
    if (steps.size() == 1 && type_of(steps[0]) == "Metaspace") return parse_metaspace(steps[0]);
    if (steps.size() > kMostSteps) source_.unsupported(fmt::format("a pre_tokenizer of over {} steps", kMostSteps));
    std::string previous;
    for (const json& step : steps) {
      const std::string type = type_of(step);
      if (previous == "ByteLevel" || (previous == "Split" && type != "ByteLevel")) {
        source_.unsupported(fmt::format("the pre_tokenizer {} after {}", type, previous));
      }
      if (type == "Digits") {
        pipeline_.pre_tokenizer.steps.push_back(digit_step(step.at("individual_digits")));
      } else if (type == "Split") {
        add_split(step);
      } else if (type == "ByteLevel") {
        add_byte_level(step, previous == "Split");
      } else {
        source_.unsupported(fmt::format("the pre_tokenizer {}{}", type, steps.size() > 1 ? " in a Sequence" : ""));
      }
      previous = type;
    }
    if (!steps.empty() && !byte_level()) source_.unsupported("the pre_tokenizer " + previous + " without ByteLevel");
  }

  Prepend metaspace_scheme(const json& step) const {
    if (!is_string(step.at("replacement"), kSpaceMark)) {
      source_.unsupported("the Metaspace `replacement` " + step.at("replacement").dump());
    }
    const std::string scheme = step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
    if (scheme == "always") return Prepend::always;
    if (scheme == "first") return Prepend::first;
    if (scheme != "never") source_.unsupported("the Metaspace `prepend_scheme` " + scheme);
    return Prepend::never;
  }

  void parse_metaspace(const json& step) {
    pipeline_.metaspace = {.marks_spaces = true, .prepend = metaspace_scheme(step), .doubles_mark = false};
    if (field_of(step, "split") != false) pipeline_.pre_tokenizer.steps.push_back(space_mark_step());
  }

  void add_split(const json& step) {
    source_.check_unset(step, "the pre_tokenizer Split", {"invert"});
    if (step.at("behavior") != "Isolated") source_.unsupported("the Split `behavior` " + step.at("behavior").dump());
    std::optional<Regex> regex = split_step(step.at("pattern").value("Regex", ""));
    if (!regex) source_.unsupported("the Split `pattern` " + step.at("pattern").dump());
    pipeline_.pre_tokenizer.steps.push_back(std::move(*regex));
  }

  void add_byte_level(const json& step, bool after_split) {
    source_.check_unset(step, "the pre_tokenizer", {"add_prefix_space"});
    if (step.value("use_regex", true) == after_split) {
      source_.unsupported(after_split ? "`use_regex`: true after Split" : "`use_regex`: false without Split");
    }
    if (!after_split) pipeline_.pre_tokenizer.steps.push_back(word_step());
    pipeline_.family = after_split ? TokenizerFamily::llama3 : TokenizerFamily::gpt2;
  }

  void add_normalizer(const json& step) {
    const std::string type = type_of(step);
    Normalizer& normalizer = pipeline_.normalizer;
    const bool may_mark = !byte_level() && !pipeline_.metaspace.changes_text();
    if (byte_level() && type == "NFC") {
      normalizer.nfc = true;
    } else if (may_mark && replaces(step, " ", kSpaceMark)) {
      normalizer.marks_spaces = true;
    } else if (may_mark && type == "Prepend" && is_string(step.at("prepend"), kSpaceMark) &&
               normalizer.prepend == Prepend::never) {
      normalizer.prepend = Prepend::always;
    } else {
      source_.unsupported(fmt::format("with this pre_tokenizer, the normalizer {}", type));
    }
  }

  void add_post_processor(const json& step) {
    const std::string type = type_of(step);
    if (type == "ByteLevel") return;  // it changes only offsets
    if (type != "TemplateProcessing") source_.unsupported("the post_processor " + type);
    if (!pipeline_.begin_ids.empty()) source_.unsupported("a second TemplateProcessing post_processor");
    const auto& parts = step.at("single").get_ref<const json::array_t&>();
    if (parts.empty() || !parts.back().contains("Sequence")) {
      source_.unsupported("a TemplateProcessing post_processor that adds tokens after the text");
    }
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const std::string name = parts[i].at("SpecialToken").at("id");
      for (const json& id : step.at("special_tokens").at(name).at("ids")) {
        if (!id.is_number_unsigned() || id > INT32_MAX)
          source_.malformed("its post_processor adds the id " + id.dump());
        if (pipeline_.begin_ids.size() == kMostBeginIds) {
          source_.unsupported(fmt::format("a post_processor that adds over {} tokens", kMostBeginIds));
        }
        pipeline_.begin_ids.push_back(id);
      }
    }
  }

  void parse_decoder(const std::vector<json>& steps) {
    auto next = steps.begin();
    const auto take = [&](std::string_view type) {
      const bool found = next != steps.end() && type_of(*next) == type;
      if (found) ++next;
      return found;
    };
    if (byte_level()) {
      take("ByteLevel");
    } else if (take("Metaspace")) {
      pipeline_.drops_first_marks = metaspace_scheme(steps.front()) != Prepend::never;
    } else if (steps.empty() || !replaces(*next++, kSpaceMark, " ")) {
      source_.unsupported(fmt::format("without a ByteLevel pre_tokenizer, the decoder {}",
                                      steps.empty() ? "null" : type_of(steps.front())));
    } else {
      pipeline_.decodes_fallback = take("ByteFallback");
      pipeline_.strips_space = take("Fuse") && take("Strip");
    }
    if (next != steps.end()) source_.unsupported("the decoder " + type_of(*next));
    if (!pipeline_.strips_space) return;
    const json& strip = steps.back();
    if (strip.at("content") != " " || strip.at("start") != 1 || strip.at("stop") != 0) {
      source_.unsupported("the decoder " + strip.dump());
    }
  }

  TokenizerSource source_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline parse_pipeline(const json& file, const TokenizerSource& source) { return PipelineParser(source).parse(file); }

}  // namespace octavo
