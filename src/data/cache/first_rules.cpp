#include "data/cache/first_rules.h"

#include <algorithm>

#include "data/chat_choice.h"
#include "data/formats/language_codes.h"
#include "io/byte_reader.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {
namespace {

/// Enough to spell out any special token.
constexpr size_t kLastTokens = 48;

/// A rendered chat ends in a marker, and so does a completion with its own end token.
class TypedEndings {
 public:
  explicit TypedEndings(const Tokenizer& tokenizer) {
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (tokenizer.is_special(id) || id == tokenizer.end_token()) markers_.push_back(tokenizer.token_text(id));
    }
  }

  bool are_in(std::string_view text) const {
    text = trim(text);
    return text.empty() || std::ranges::any_of(markers_, [&](const std::string& one) { return text.ends_with(one); });
  }

 private:
  std::vector<std::string> markers_{"assistant:"};  // the plain template's
};

struct IsCorrected {
  const TypedEndings& endings;
  bool has_template;

  bool operator()(const TextRow& row) const { return has_template || endings.are_in(row.text); }
  bool operator()(const CompletionRow& row) const { return endings.are_in(row.completion); }
  bool operator()(const ChatRow& /*row*/) const { return true; }
  bool operator()(const IdsRow& /*row*/) const { return true; }
  bool operator()(const TranslationRow& /*row*/) const { return true; }
  bool operator()(const PromptRow& row) const { return std::holds_alternative<Chat>(row.prompt); }
  bool operator()(const PreferenceRow& row) const {
    return std::visit(*this, row.chosen) || std::visit(*this, row.rejected);
  }
};

bool has_typed_ending(const ExampleFile& file, const Tokenizer& tokenizer) {
  const TypedEndings endings(tokenizer);
  bool found = false;
  file.for_each([&](const StoredExample& example) {
    const std::span<const int32_t> body = example.words.first(example.words.size() - 1);
    std::string tail;
    for (const int32_t id : marked_ids(body.last(std::min(body.size(), kLastTokens))).ids)
      tail += tokenizer.token_text(id);
    found = found || endings.are_in(replace_invalid_utf8(tail));
  });
  return found;
}

}  // namespace

bool has_corrected_rows(const Input& input, const Tokenizer& tokenizer) {
  if (!input.has_examples()) return false;
  if (input.has_tables()) return true;
  const TypedEndings endings(tokenizer);
  const IsCorrected is_corrected{endings, has_own_chat_template(tokenizer)};
  bool found = false;
  const RowCounts counts = read_rows(
      input, [&](const DataRow& row, const RowReader& /*reader*/) { found = found || std::visit(is_corrected, row); });
  return found || counts.bad + counts.one_sided > 0;
}

std::optional<ExampleFile> find_in_version_one(const Input& input, const Tokenizer& tokenizer, CacheRecipe recipe,
                                               const std::filesystem::path& cache_folder) {
  const bool is_rows = input.kind == Input::Kind::rows;
  const bool has_languages = !input.options.from.empty() || !input.options.to.empty();
  const auto is_memory = [](const CorpusFile& file) {
    return lowercase_suffix(without_compression(file.path)) == ".tmx";
  };
  if (has_chat_template(tokenizer) || input.has_tables() || std::ranges::any_of(input.files, is_memory) ||
      (is_rows && has_languages))
    return std::nullopt;
  recipe.folder = "examples-v1";
  std::optional<TokenStream> stream = TokenStream::find(input.corpus(), recipe, cache_folder);
  if (!stream) return std::nullopt;
  ExampleFile file(std::move(*stream));
  const RowSummary& summary = file.summary();
  const auto has_name = [](const LanguagePair& pair) {
    return !(language_named(pair.from) + language_named(pair.to)).empty();
  };
  const bool may_turn = is_rows && input.files.size() > 1 && summary.pairs.size() > 1;
  if (summary.has_chats || may_turn || std::ranges::any_of(summary.pairs, has_name) ||
      has_typed_ending(file, tokenizer))
    return std::nullopt;
  // A row that was bad may be read now, and a translation's guidance was not.
  if (summary.left_out.bad == 0 && (!is_rows || summary.pairs.empty())) return file;
  RowSummary seen;
  const RowCounts counts = read_rows(input, [&](const DataRow& row, const RowReader& /*reader*/) {
    if (const auto* pair = std::get_if<TranslationRow>(&row)) seen.add_cues(*pair);
  });
  if (counts.bad != summary.left_out.bad || !seen.cues.empty()) return std::nullopt;
  return file;
}

}  // namespace octavo
