#include "text/tokenizer/tokenizer_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "io/json.h"
#include "text/tokenizer/byte_level.h"

namespace octavo {
namespace {

using nlohmann::json;
using Vocabulary = std::unordered_map<std::string_view, int32_t>;

constexpr uint64_t kMaxTokens = uint64_t{1} << 22;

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
    for (const std::vector<int32_t>* ids : {&pipeline_.begin_ids, &pipeline_.end_ids}) {
      for (const int32_t id : *ids) {
        if (id >= std::ssize(tokens_)) source_.malformed(fmt::format("its post_processor adds the unknown id {}", id));
      }
    }
    decode_tokens();
    return {std::move(text), std::move(tokens_), std::move(added), std::move(pipeline_), std::move(bpe)};
  }

 private:
  /// A pattern may fail on the file's own tokens, with a message that lacks the file's name.
  template <class Work>
  void on_own_tokens(const Work& work) const {
    try {
      work();
    } catch (const InputError& error) {
      reject("{}: {}", source_.name, error.what());
    }
  }

  void decode_tokens() {
    TokenDecoder decoder(pipeline_.decoder, true);
    on_own_tokens([&] {
      for (VocabularyEntry& token : tokens_) {
        if (token.spelling.empty()) continue;
        decoder.add(token.for_decoder(), token.bytes);
        decoder.finish(token.bytes);
        // Chats look for a special token's text, which lacks the space that some decoders put before each word.
        if (token.special && token.bytes == ' ' + token.for_decoder()) token.bytes = token.for_decoder();
      }
    });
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
    token = {spelling};
    return static_cast<int32_t>(index);
  }

  Bpe parse_model(const json& model) {
    source_.check_unset(model, "the model", {"dropout"});  // it makes the ids random
    const auto text_of = [&](const char* key) { return field_of(model, key).is_null() ? "" : model.value(key, ""); };
    prefix_ = text_of("continuing_subword_prefix");
    suffix_ = text_of("end_of_word_suffix");
    for (const auto& [spelling, id] : model.at("vocab").get_ref<const json::object_t&>()) {
      vocabulary_[spelling] = define_token(spelling, id);
    }
    if (vocabulary_.empty()) source_.malformed("its vocabulary is empty");
    std::vector<Merge> merges;
    for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
      if (merge.is_string() && merge.get<std::string_view>().starts_with("#version")) continue;
      merges.push_back(parse_merge(merge));
    }
    if (const std::optional<ByteIds> bytes = byte_alphabet(model)) {
      pipeline_.pre_tokenizer.steps.pop_back();  // the model takes the bytes as they are
      return {*bytes, std::move(merges), whole_words(model, true)};
    }
    CharacterAlphabet alphabet = character_alphabet(model, merges);
    return {std::move(alphabet), std::move(merges), whole_words(model, false)};
  }

  /// Spelling each word's bytes takes time, and most byte-level tokenizers give the same ids without it.
  std::optional<ByteIds> byte_alphabet(const json& model) const {
    // Where nothing splits the text, only an alphabet of characters can divide it.
    const auto splits = [](const PreTokenizer::Step& step) { return std::holds_alternative<Splitter>(step); };
    if (!pipeline_.ends_in_spelled_bytes() || std::ranges::none_of(pipeline_.pre_tokenizer.steps, splits)) return {};
    ByteIds ids{};
    for (size_t byte = 0; byte < ids.size(); ++byte) {
      ids[byte] = find(spell_bytes(std::string(1, static_cast<char>(byte))));
    }
    const bool has_stand_ins = !field_of(model, "unk_token").is_null() || field_of(model, "byte_fallback") == true;
    if (!prefix_.empty() || !suffix_.empty() || (has_stand_ins && std::ranges::count(ids, kNoToken) > 0)) return {};
    return ids;
  }

  Bpe::WholeWords whole_words(const json& model, bool as_bytes) const {
    Bpe::WholeWords words;
    if (field_of(model, "ignore_merges") != true) return words;
    for (const auto& [spelling, id] : vocabulary_) {
      std::string word = as_bytes ? bytes_of_spelling(spelling) : std::string(spelling);
      if (!as_bytes || spell_bytes(word) == spelling) words[std::move(word)] = id;
    }
    return words;
  }

  CharacterAlphabet character_alphabet(const json& model, const std::vector<Merge>& merges) const {
    CharacterAlphabet::Tokens symbols{prefix_, suffix_};
    symbols.fuse_unknown = field_of(model, "fuse_unk") == true;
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
    for (const auto& [spelling, id] : vocabulary_) {
      if (spelling.empty()) source_.malformed("a token is empty");
      alphabet.add_token(spelling, id);
    }
    const auto stands_in = [&](int32_t id) {
      return id == unknown || (falls_back && decoding::fallback_byte(tokens_[id].spelling));
    };
    for (const Merge& merge : merges) {
      if (stands_in(merge.left) || stands_in(merge.right)) alphabet.add_merge_of_stand_in();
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
      // The library takes the prefix's length off the right half, whether that has the prefix or not.
      const std::string_view rest = right.substr(std::min(right.size(), prefix_.size()));
      return Merge{id_of(left), id_of(right), id_of(std::string(left).append(rest))};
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
      if (token.normalized) token.sought = normalize_added_token(text);
      added[token.normalized ? 1 : 0].add({token.for_decoder(), id, token.special, token.edges});
    }
    return added;
  }

  std::string normalize_added_token(const std::string& text) {
    std::string storage;
    std::string sought;
    allowance_.add_text(text);
    on_own_tokens([&] { sought = rewrite(pipeline_.normalizer, {text}, {}, allowance_, storage).text; });
    if (sought.empty()) source_.unsupported(fmt::format("the added token `{}`, which is normalized to nothing,", text));
    return sought;
  }

  TokenizerSource source_;
  Pipeline pipeline_;
  TextAllowance allowance_;
  std::string prefix_;
  std::string suffix_;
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
