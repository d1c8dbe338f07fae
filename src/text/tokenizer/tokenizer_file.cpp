#include "text/tokenizer/tokenizer_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "core/error.h"
#include "io/json.h"
#include "text/tokenizer/byte_level.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using nlohmann::json;
using Vocabulary = std::unordered_map<std::string_view, int32_t>;

constexpr uint64_t kMaxTokens = uint64_t{1} << 22;

/// The byte that a token such as `<0x0A>` stands for.
std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

class Parser {
 public:
  explicit Parser(const TokenizerSource& source) : source_(source) {}

  TokenizerParts parse(const json& file, std::string text) {
    const json& model = field_of(file, "model");
    if (!model.is_object()) source_.malformed("it has no `model`");
    if (model.value("type", "BPE") != "BPE") source_.unsupported("the model " + type_of(model));
    pipeline_ = parse_pipeline(file, source_);
    Bpe bpe = parse_model(model);
    std::array<AddedTokens, 2> added = parse_added_tokens(field_of(file, "added_tokens"));
    for (const int32_t id : pipeline_.begin_ids) {
      if (id >= std::ssize(tokens_)) source_.malformed(fmt::format("its post_processor adds the unknown id {}", id));
    }
    return {std::move(text), std::move(tokens_), std::move(added), std::move(pipeline_), std::move(bpe)};
  }

 private:
  bool byte_level() const { return pipeline_.family != TokenizerFamily::sentence_piece; }

  std::string decode(const std::string& spelling) const {
    if (byte_level()) return bytes_of_spelling(spelling);
    const std::optional<char> byte = pipeline_.decodes_fallback ? fallback_byte(spelling) : std::nullopt;
    return byte ? std::string(1, *byte) : replace_marks(spelling, " ");
  }

  int32_t find(std::string_view spelling) const {
    const auto found = vocabulary_.find(spelling);
    return found == vocabulary_.end() ? kNoToken : found->second;
  }

  int32_t define_token(const std::string& spelling, const json& id) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxTokens) {
      source_.malformed(
          fmt::format("the id of `{}` is {}, not a whole number below {}", spelling, id.dump(), kMaxTokens));
    }
    const size_t index = id;
    if (index >= tokens_.size()) tokens_.resize(index + 1);
    VocabularyEntry& token = tokens_[index];
    if (!token.spelling.empty() && token.spelling != spelling) {
      source_.malformed(fmt::format("`{}` and `{}` both have the id {}", token.spelling, spelling, index));
    }
    token = {spelling, decode(spelling)};
    return static_cast<int32_t>(index);
  }

  Bpe parse_model(const json& model) {
    source_.check_unset(model, "the model", {"dropout", "continuing_subword_prefix", "end_of_word_suffix"});
    for (const auto& [spelling, id] : model.at("vocab").get_ref<const json::object_t&>()) {
      vocabulary_[spelling] = define_token(spelling, id);
    }
    if (vocabulary_.empty()) source_.malformed("its vocabulary is empty");
    std::vector<Merge> merges;
    for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
      if (merge.is_string() && merge.get<std::string_view>().starts_with("#version")) continue;
      merges.push_back(parse_merge(merge));
    }
    if (byte_level()) return {byte_alphabet(model), std::move(merges), whole_words(model)};
    CharacterAlphabet alphabet = character_alphabet(model, merges);
    return {std::move(alphabet), std::move(merges)};
  }

  ByteIds byte_alphabet(const json& model) const {
    ByteIds ids{};
    for (size_t byte = 0; byte < ids.size(); ++byte)
      ids[byte] = find(spell_bytes(std::string(1, static_cast<char>(byte))));
    // These two act only on a byte that has no token.
    if (std::ranges::count(ids, kNoToken) > 0) source_.check_unset(model, "the model", {"unk_token", "byte_fallback"});
    return ids;
  }

  Bpe::WholeWords whole_words(const json& model) const {
    Bpe::WholeWords words;
    if (field_of(model, "ignore_merges") != true) return words;
    for (const auto& [spelling, id] : vocabulary_) {
      if (spell_bytes(tokens_[id].bytes) == spelling) words[tokens_[id].bytes] = id;
    }
    return words;
  }

  CharacterAlphabet character_alphabet(const json& model, const std::vector<Merge>& merges) const {
    source_.check_unset(model, "a model without ByteLevel", {"ignore_merges"});
    CharacterAlphabet::Tokens symbols{.fuse_unknown = field_of(model, "fuse_unk") == true};
    for (const auto& [spelling, id] : vocabulary_) {
      if (spelling.empty()) source_.malformed("a token is empty");
      std::string_view rest = spelling;
      if (const char32_t character = take_character(rest); rest.empty()) symbols.characters[character] = id;
    }
    const bool falls_back = field_of(model, "byte_fallback") == true;
    for (size_t byte = 0; byte < symbols.fallback.size(); ++byte) {
      symbols.fallback[byte] = falls_back ? find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
    }
    if (const json& name = field_of(model, "unk_token"); !name.is_null()) {
      symbols.unknown = find(name.get<std::string_view>());
      if (symbols.unknown == kNoToken)
        source_.malformed(fmt::format("its unk_token {} is not in the vocabulary", name.dump()));
    }
    const int32_t unknown = symbols.unknown;
    CharacterAlphabet alphabet(std::move(symbols));
    for (const Merge& merge : merges) {
      // These are not spelled as the text that they stand for, so the alphabet could not tell where they merge.
      for (const int32_t id : {merge.left, merge.right}) {
        const std::string& spelling = tokens_[id].spelling;
        if (id == unknown || (falls_back && fallback_byte(spelling))) source_.unsupported("a merge of " + spelling);
      }
      alphabet.add_merge(tokens_[merge.left].spelling, tokens_[merge.right].spelling);
    }
    return alphabet;
  }

  /// "a b", or ["a", "b"].
  Merge parse_merge(const json& merge) const {
    const auto id_of = [&](std::string_view spelling) {
      if (const int32_t id = find(spelling); id != kNoToken) return id;
      source_.malformed(fmt::format("the merge {} needs `{}`, which is not in the vocabulary", merge.dump(), spelling));
    };
    const auto resolve = [&](std::string_view left, std::string_view right) {
      return Merge{id_of(left), id_of(right), id_of(std::string(left).append(right))};
    };
    if (merge.is_array() && merge.size() == 2) {
      return resolve(merge[0].get<std::string_view>(), merge[1].get<std::string_view>());
    }
    const std::string_view text = merge.is_string() ? merge.get<std::string_view>() : "";
    if (std::ranges::count(text, ' ') != 1) source_.malformed(fmt::format("the merge {} is not a pair", merge.dump()));
    return resolve(text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1));
  }

  std::array<AddedTokens, 2> parse_added_tokens(const json& entries) {
    std::array<AddedTokens, 2> added;
    auto next_id = static_cast<int32_t>(vocabulary_.size());
    for (const json& entry : entries) {
      const auto& text = entry.at("content").get_ref<const std::string&>();
      if (text.empty()) source_.malformed("an added token is empty");
      const int32_t id = define_token(text, entry.at("id"));
      // The library numbers added tokens itself, whatever the file says.
      const auto [known, is_new] = vocabulary_.try_emplace(text, next_id);
      if (is_new) ++next_id;
      if (id != known->second) {
        source_.malformed(fmt::format("the added token {} has the id {}, but should have {}", text, id, known->second));
      }
      VocabularyEntry& token = tokens_[id];
      token.added = true;
      token.special = entry.value("special", false);
      token.normalized = entry.value("normalized", !token.special);
      token.edges = {entry.value("single_word", false), entry.value("lstrip", false), entry.value("rstrip", false)};
      const std::string sought = token.normalized ? normalize_added_token(text) : text;
      token.bytes = decode(sought);
      added[token.normalized ? 1 : 0].add({sought, id, token.special, token.edges});
    }
    return added;
  }

  std::string normalize_added_token(const std::string& text) const {
    // A corpus is cut at white space before it is normalized, and the token might not yet show there.
    if (pipeline_.normalizer.nfc && text.find_first_of(" \t\n\v\f\r") != std::string::npos) {
      source_.unsupported(fmt::format("with NFC, white space in the `normalized` added token `{}`", text));
    }
    std::string storage;
    return std::string(pipeline_.normalizer.apply(text, TextPlace::start, storage));
  }

  TokenizerSource source_;
  Pipeline pipeline_;
  Vocabulary vocabulary_;  ///< its keys are views of the parsed file
  std::vector<VocabularyEntry> tokens_;
};

}  // namespace

TokenizerParts parse_tokenizer(std::string text, std::string_view source_name) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);  // the library could not read a saved copy with this mark
  const json file = parse_json(text, source_name);
  const TokenizerSource source{source_name};
  try {
    return Parser(source).parse(file, std::move(text));
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    source.malformed(message.substr(message.find("] ") + 2));
  }
}

}  // namespace octavo
