#include "text/tokenizer_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "io/json.h"
#include "text/byte_level.h"

namespace octavo {
namespace {

using nlohmann::json;
using Vocabulary = std::unordered_map<std::string_view, int32_t>;

constexpr uint64_t kMaxTokens = uint64_t{1} << 22;

/// Null where the key is absent.
const json& field(const json& object, const char* key) {
  static const json absent;
  return object.contains(key) ? object[key] : absent;
}

std::string type_of(const json& part) { return part.is_null() ? "null" : part.at("type").get<std::string>(); }

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) {}

  TokenizerParts parse(const json& file, std::string text) {
    const json& model = field(file, "model");
    if (!model.is_object()) malformed("it has no `model`");
    if (model.value("type", "BPE") != "BPE") unsupported("the model " + type_of(model));
    if (const json& normalizer = field(file, "normalizer"); !normalizer.is_null()) {
      unsupported("the normalizer " + type_of(normalizer));
    }
    for (const char* key : {"truncation", "padding"}) {
      if (!field(file, key).is_null()) reject("{}: `{}` would change the ids; set it to null", source_, key);
    }
    PreTokenizer pre_tokenizer;
    add_steps(field(file, "pre_tokenizer"), pre_tokenizer);
    if (!byte_level_) unsupported("a pre_tokenizer without ByteLevel");
    check_post_processor(field(file, "post_processor"));
    if (const std::string type = type_of(field(file, "decoder")); type != "ByteLevel" && type != "null") {
      unsupported("the decoder " + type);
    }
    Bpe bpe = parse_model(model);
    std::array<AddedTokens, 2> added = parse_added_tokens(field(file, "added_tokens"));
    return {std::move(text), std::move(tokens_), std::move(added), std::move(pre_tokenizer), std::move(bpe)};
  }

  [[noreturn]] void malformed(std::string_view cause) const {
    reject("{} is not a valid tokenizer.json: {}; check the path, or copy the file again", source_, cause);
  }

 private:
  [[noreturn]] void unsupported(std::string_view what) const {
    reject("{}: {} is not supported; use a byte-level BPE tokenizer such as GPT-2's, or train one with --vocab",
           source_, what);
  }

  /// Each key must be absent, or null, false, zero or empty.
  void check_unset(const json& object, std::string_view owner, std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      const json& value = field(object, key);
      if (value.is_null() || value == false || value == 0 || value == json::string_t()) continue;
      unsupported(fmt::format("`{}`: {} in {}", key, value.dump(), owner));
    }
  }

  void add_steps(const json& step, PreTokenizer& pre_tokenizer) {
    const std::string type = type_of(step);
    if (byte_level_) unsupported(fmt::format("the pre_tokenizer {} after ByteLevel", type));
    if (type == "Sequence") {
      for (const json& inner : step.at("pretokenizers")) add_steps(inner, pre_tokenizer);
    } else if (type == "Digits") {
      pre_tokenizer.steps.push_back(digit_step(step.at("individual_digits")));
    } else if (type == "ByteLevel") {
      check_unset(step, "the pre_tokenizer", {"add_prefix_space"});
      if (!step.value("use_regex", true)) unsupported("`use_regex`: false in the pre_tokenizer");
      pre_tokenizer.steps.push_back(word_step());
      byte_level_ = true;
    } else {
      unsupported("the pre_tokenizer " + type);
    }
  }

  /// Accepts those that add no token. transformers saves an empty template.
  void check_post_processor(const json& processor) const {
    const std::string type = type_of(processor);
    if (type == "Sequence") {
      for (const json& inner : processor.at("processors")) check_post_processor(inner);
    } else if (type == "TemplateProcessing") {
      const json& parts = processor.at("single");
      if (parts.size() != 1 || !parts.at(0).contains("Sequence")) {
        unsupported("a TemplateProcessing post_processor that adds tokens");
      }
    } else if (type != "ByteLevel" && type != "null") {
      unsupported("the post_processor " + type);
    }
  }

  int32_t define_token(const std::string& spelling, const json& id) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxTokens) {
      malformed(fmt::format("the id of `{}` is {}, not a whole number below {}", spelling, id.dump(), kMaxTokens));
    }
    const size_t index = id;
    if (index >= tokens_.size()) tokens_.resize(index + 1);
    Token& token = tokens_[index];
    if (!token.spelling.empty() && token.spelling != spelling) {
      malformed(fmt::format("`{}` and `{}` both have the id {}", token.spelling, spelling, index));
    }
    token = {spelling, bytes_of_spelling(spelling)};
    return static_cast<int32_t>(index);
  }

  Bpe parse_model(const json& model) {
    check_unset(model, "the model", {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"});
    for (const auto& [spelling, id] : model.at("vocab").get_ref<const json::object_t&>()) {
      vocabulary_[spelling] = define_token(spelling, id);
    }
    if (vocabulary_.empty()) malformed("its vocabulary is empty");
    std::array<int32_t, 256> byte_ids{};
    for (size_t byte = 0; byte < byte_ids.size(); ++byte) {
      const auto found = vocabulary_.find(spell_bytes(std::string(1, static_cast<char>(byte))));
      byte_ids[byte] = found == vocabulary_.end() ? Bpe::kNone : found->second;
    }
    // These two act only on a byte that has no token.
    if (std::ranges::count(byte_ids, Bpe::kNone) > 0) check_unset(model, "the model", {"unk_token", "byte_fallback"});

    std::vector<Merge> merges;
    for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
      if (merge.is_string() && merge.get<std::string_view>().starts_with("#version")) continue;
      merges.push_back(parse_merge(merge));
    }
    return {byte_ids, std::move(merges)};
  }

  /// "a b", or ["a", "b"].
  Merge parse_merge(const json& merge) const {
    const auto id_of = [&](std::string_view spelling) {
      const auto found = vocabulary_.find(spelling);
      if (found != vocabulary_.end()) return found->second;
      malformed(fmt::format("the merge {} needs `{}`, which is not in the vocabulary", merge.dump(), spelling));
    };
    const auto resolve = [&](std::string_view left, std::string_view right) {
      return Merge{id_of(left), id_of(right), id_of(std::string(left).append(right))};
    };
    if (merge.is_array() && merge.size() == 2) {
      return resolve(merge[0].get<std::string_view>(), merge[1].get<std::string_view>());
    }
    const std::string_view text = merge.is_string() ? merge.get<std::string_view>() : "";
    if (std::ranges::count(text, ' ') != 1) malformed(fmt::format("the merge {} is not a pair", merge.dump()));
    return resolve(text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1));
  }

  std::array<AddedTokens, 2> parse_added_tokens(const json& entries) {
    std::array<AddedTokens, 2> added;
    auto next_id = static_cast<int32_t>(vocabulary_.size());
    for (const json& entry : entries) {
      const auto& text = entry.at("content").get_ref<const std::string&>();
      if (text.empty()) malformed("an added token is empty");
      check_unset(entry, "the added token " + text, {"single_word", "lstrip", "rstrip"});
      const int32_t id = define_token(text, entry.at("id"));
      // The library numbers added tokens itself, whatever the file says.
      const auto [known, is_new] = vocabulary_.try_emplace(text, next_id);
      if (is_new) ++next_id;
      if (id != known->second) {
        malformed(fmt::format("the added token {} has the id {}, but should have {}", text, id, known->second));
      }
      const bool special = entry.value("special", false);
      tokens_[id].special = special;
      added[entry.value("normalized", !special) ? 1 : 0].add({text, id, special});
    }
    return added;
  }

  std::string_view source_;
  bool byte_level_ = false;
  Vocabulary vocabulary_;  ///< its keys are views of the parsed file
  std::vector<Token> tokens_;
};

}  // namespace

TokenizerParts parse_tokenizer(std::string text, std::string_view source_name) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);  // the library could not read a saved copy with this mark
  const json file = parse_json(text, source_name);
  Parser parser(source_name);
  try {
    return parser.parse(file, std::move(text));
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    parser.malformed(message.substr(message.find("] ") + 2));
  }
}

}  // namespace octavo
