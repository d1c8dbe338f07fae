#include "text/tokenizer/pipeline.h"

#include <nlohmann/json.hpp>

#include <array>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "text/tokenizer/byte_level.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using nlohmann::json;
using Behavior = Splitter::Behavior;

constexpr size_t kMostSteps = 64;  // of each part. The pre-tokenizer and the decoder recurse through theirs
constexpr size_t kMostAddedIds = 256;

/// What the WordPiece decoder's `cleanup` replaces in each token.
constexpr auto kCleanups = std::to_array<std::pair<std::string_view, std::string_view>>({{" .", "."},
                                                                                         {" ?", "?"},
                                                                                         {" !", "!"},
                                                                                         {" ,", ","},
                                                                                         {" ' ", "'"},
                                                                                         {" n't", "n't"},
                                                                                         {" 'm", "'m"},
                                                                                         {" do not", " don't"},
                                                                                         {" 's", "'s"},
                                                                                         {" 've", "'ve"},
                                                                                         {" 're", "'re"}});

/// The steps of a part, with each `Sequence` opened.
void collect_steps(const json& part, const char* list_key, std::vector<const json*>& steps) {
  if (part.is_null()) return;
  if (type_of(part) != "Sequence") return steps.push_back(&part);
  for (const json& inner : part.at(list_key)) collect_steps(inner, list_key, steps);
}

class PipelineParser {
 public:
  explicit PipelineParser(const TokenizerSource& source) : source_(source) {}

  Pipeline parse(const json& file) {
    // `truncation` and `padding` are left over from the last call before saving. transformers resets them in each.
    add_each(file, "normalizer", "normalizers", &PipelineParser::add_normalizer);
    add_each(file, "pre_tokenizer", "pretokenizers", &PipelineParser::add_pre_tokenizer);
    add_each(file, "post_processor", "processors", &PipelineParser::add_post_processor);
    add_each(file, "decoder", "decoders", &PipelineParser::add_decoder);
    if (field_of(file, "decoder").is_null()) {
      // The library would join even spelled bytes with spaces, which is of no use to anyone.
      pipeline_.decoder = {pipeline_.ends_in_spelled_bytes() ? decoding::Step(decoding::Bytes{}) : decoding::Spaces{}};
    }
    return std::move(pipeline_);
  }

 private:
  /// Returns whether it knows the type.
  using Add = bool (PipelineParser::*)(const std::string& type, const json& step);

  void add_each(const json& file, const char* part, const char* list_key, Add add) {
    std::vector<const json*> steps;
    collect_steps(field_of(file, part), list_key, steps);
    if (steps.size() > kMostSteps) source_.unsupported(fmt::format("a {} of over {} steps", part, kMostSteps));
    for (const json* step : steps) {
      const std::string type = type_of(*step);
      if (!(this->*add)(type, *step)) source_.unsupported(fmt::format("the {} {}", part, type));
    }
  }

  template <class Make>
  auto compiled(const json& shown, const Make& make) const {
    try {
      return make();
    } catch (const InputError& error) {
      reject("{}: the pattern {} has {}, which is not supported; write the pattern another way", source_.name,
             shown.dump(), error.what());
    }
  }

  Regex pattern_of(const json& step) const {
    const bool is_text = step.at("pattern").contains("String");
    const json& pattern = step.at("pattern").at(is_text ? "String" : "Regex");
    const auto text = pattern.get<std::string_view>();
    return compiled(pattern, [&] { return is_text ? Regex::of_text(text) : Regex(text); });
  }

  std::string character_of(const json& step, const char* key) const {
    std::string text = step.at(key);
    if (text.empty() || text != to_utf8(first_character(text))) {
      source_.malformed(fmt::format("the `{}` of {} is not one character", key, type_of(step)));
    }
    return text;
  }

  size_t count_of(const json& step, const char* key) const {
    if (!step.at(key).is_number_unsigned()) {
      source_.malformed(fmt::format("the `{}` of {} is not a whole number", key, type_of(step)));
    }
    return step.at(key);
  }

  Behavior behavior_of(const std::string& name) const {
    if (name == "Isolated") return Behavior::isolated;
    if (name == "Removed") return Behavior::removed;
    if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
    if (name == "MergedWithNext") return Behavior::merged_with_next;
    if (name != "Contiguous") source_.unsupported("the `behavior` " + name);
    return Behavior::contiguous;
  }

  std::string prepend_scheme_of(const json& step) const {
    std::string scheme = step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
    if (!is_one_of(scheme, " always first never ")) source_.unsupported("the Metaspace `prepend_scheme` " + scheme);
    return scheme;
  }

  void normalize(Rewrite step) { pipeline_.normalizer.push_back(std::move(step)); }
  void pre_tokenize(PreTokenizer::Step step) { pipeline_.pre_tokenizer.steps.push_back(std::move(step)); }
  void decode(decoding::Step step) { pipeline_.decoder.push_back(std::move(step)); }

  bool add_normalizer(const std::string& type, const json& step) {
    if (is_one_of(type, " NFC NFD NFKC NFKD ")) {
      normalize(Normalize{{.composed = type.back() == 'C', .compatible = type[2] == 'K'}});
    } else if (type == "Replace") {
      normalize(Replace{pattern_of(step), step.at("content")});
    } else if (type == "Prepend") {
      normalize(Prefix{step.at("prepend")});
    } else if (type == "Strip") {
      normalize(StripSpaces{step.at("strip_left"), step.at("strip_right")});
    } else if (type == "Lowercase") {
      normalize(Respell{in_lower_case});
    } else if (type == "ByteLevel") {
      normalize(Respell{spell_bytes});
    } else if (type == "StripAccents") {
      normalize(Replace{Regex(R"(\p{RustMark})"), ""});
    } else if (type == "Nmt") {
      normalize(Replace{Regex(R"([\x01-\x08\x0b\x0e-\x1f\x7f\u008f\u009f])"), ""});
      normalize(Replace{Regex(R"([\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd])"), " "});
    } else if (type == "BertNormalizer") {
      add_bert_normalizer(step);
    } else if (type == "Precompiled") {
      auto map = CharacterMap::from_base64(step.at("precompiled_charsmap").get<std::string_view>());
      if (!map) source_.malformed("its `precompiled_charsmap` is damaged");
      normalize(Remap(std::move(*map)));
    } else {
      return false;
    }
    return true;
  }

  void add_bert_normalizer(const json& step) {
    if (step.at("clean_text")) {
      normalize(Replace{Regex(R"(\p{RustControl})"), ""});
      normalize(Replace{Regex(R"(\s)"), " "});
    }
    if (step.at("handle_chinese_chars")) normalize(Respell{with_spaces_if_chinese});
    if (step.at(field_of(step, "strip_accents").is_null() ? "lowercase" : "strip_accents")) {
      normalize(Normalize{});
      normalize(Replace{Regex(R"(\p{RustAccent})"), ""});
    }
    if (step.at("lowercase")) normalize(Respell{in_lower_case});
  }

  bool add_pre_tokenizer(const std::string& type, const json& step) {
    const auto split_at_spaces = [&] { pre_tokenize(Splitter{Regex(R"(\s)"), Behavior::removed}); };
    const auto split_at_punctuation = [&] {
      pre_tokenize(Splitter{Regex(R"(\p{RustPunctuation})"), behavior_of(step.value("behavior", "Isolated"))});
    };
    if (type == "Split") {
      pre_tokenize(Splitter{pattern_of(step), behavior_of(step.at("behavior")), step.value("invert", false)});
    } else if (type == "ByteLevel") {
      if (step.value("add_prefix_space", false)) pre_tokenize(Prefix{.text = " ", .unless_present = true});
      if (step.value("use_regex", true)) pre_tokenize(gpt2_words());
      pre_tokenize(Respell{spell_bytes});
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else if (type == "Digits") {
      pre_tokenize(Splitter{Regex(step.at("individual_digits") ? R"(\p{RustNumber})" : R"(\p{RustNumber}+)")});
    } else if (type == "Whitespace") {
      pre_tokenize(Splitter{Regex(R"(\p{RustWord}+|[^\p{RustWord}\s]+)"), Behavior::removed, true});
    } else if (type == "WhitespaceSplit") {
      split_at_spaces();
    } else if (type == "Punctuation") {
      split_at_punctuation();
    } else if (type == "BertPreTokenizer") {
      split_at_spaces();
      split_at_punctuation();
    } else if (type == "CharDelimiterSplit") {
      pre_tokenize(Splitter{Regex::of_text(character_of(step, "delimiter")), Behavior::removed});
    } else if (type == "FixedLength") {
      const std::string pattern = fmt::format(R"(\O{{1,{}}})", step.contains("length") ? count_of(step, "length") : 5);
      pre_tokenize(Splitter{compiled(pattern, [&] { return Regex(pattern); })});
    } else {
      return false;
    }
    return true;
  }

  void add_metaspace(const json& step) {
    const std::string mark = character_of(step, "replacement");
    const std::string scheme = prepend_scheme_of(step);
    pre_tokenize(Replace{Regex(" "), mark});
    if (scheme != "never") pre_tokenize(Prefix{.text = mark, .unless_present = true, .only_first = scheme == "first"});
    if (field_of(step, "split") != false) pre_tokenize(Splitter{Regex::of_text(mark), Behavior::merged_with_next});
  }

  bool add_post_processor(const std::string& type, const json& step) {
    if (type == "ByteLevel") return true;  // it changes only offsets
    if (!is_one_of(type, " TemplateProcessing RobertaProcessing BertProcessing ")) return false;
    // The library would take the first one's tokens and the text for a pair of texts.
    if (!pipeline_.begin_ids.empty() || !pipeline_.end_ids.empty()) {
      source_.unsupported(fmt::format("the post_processor {} after one that adds tokens", type));
    }
    if (type == "TemplateProcessing") {
      add_template(step);
    } else {
      add_id(step.at("cls").at(1), pipeline_.begin_ids);
      add_id(step.at("sep").at(1), pipeline_.end_ids);
    }
    return true;
  }

  void add_template(const json& step) {
    int texts = 0;
    for (const json& part : step.at("single").get_ref<const json::array_t&>()) {
      if (part.contains("Sequence")) {
        ++texts;
        continue;
      }
      const std::string name = part.at("SpecialToken").at("id");
      for (const json& id : step.at("special_tokens").at(name).at("ids")) {
        add_id(id, texts == 0 ? pipeline_.begin_ids : pipeline_.end_ids);
      }
    }
    if (texts != 1) source_.unsupported(fmt::format("a TemplateProcessing that has the text {} times", texts));
  }

  void add_id(const json& id, std::vector<int32_t>& ids) const {
    if (!id.is_number_unsigned() || id > INT32_MAX) source_.malformed("its post_processor adds the id " + id.dump());
    if (ids.size() == kMostAddedIds) {
      source_.unsupported(fmt::format("a post_processor that adds over {} tokens", kMostAddedIds));
    }
    ids.push_back(id);
  }

  bool add_decoder(const std::string& type, const json& step) {
    if (type == "ByteLevel") {
      decode(decoding::Bytes{});
      decode(decoding::Fuse{});
    } else if (type == "ByteFallback") {
      decode(decoding::ByteRuns{});
    } else if (type == "Fuse") {
      decode(decoding::Fuse{});
    } else if (type == "Replace") {
      decode(decoding::Substitute{pattern_of(step), step.at("content"), step.at("content")});
    } else if (type == "Metaspace") {
      const bool drops = prepend_scheme_of(step) != "never";
      decode(decoding::Substitute{Regex::of_text(character_of(step, "replacement")), " ", drops ? "" : " "});
    } else if (type == "Strip") {
      decode(decoding::Strip{character_of(step, "content"), count_of(step, "start"), count_of(step, "stop")});
    } else if (type == "BPEDecoder") {
      decode(compiled(step.at("suffix"), [&] { return decoding::WordEnd(step.at("suffix")); }));
    } else if (type == "WordPiece") {
      decode(decoding::Spaces{step.at("prefix").get<std::string>()});
      for (const auto& [from, to] : kCleanups) {
        if (step.at("cleanup")) decode(decoding::Substitute{Regex::of_text(from), std::string(to), std::string(to)});
      }
    } else {
      return false;
    }
    return true;
  }

  TokenizerSource source_;
  Pipeline pipeline_;
};

}  // namespace

bool Pipeline::ends_in_spelled_bytes() const {
  if (pre_tokenizer.steps.empty()) return false;
  const auto* last = std::get_if<Respell>(std::get_if<Rewrite>(&pre_tokenizer.steps.back()));
  return last != nullptr && last->spell == spell_bytes;
}

Pipeline parse_pipeline(const json& file, const TokenizerSource& source) { return PipelineParser(source).parse(file); }

}  // namespace octavo
