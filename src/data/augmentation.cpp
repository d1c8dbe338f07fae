#include "data/augmentation.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/random.h"
#include "data/example_encoder.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "text/utf8.h"
#include "translate/alignment.h"
#include "translate/content/placeholders.h"
#include "translate/content/words.h"

namespace octavo {
namespace {

using content::Range;

/// A corpus is aligned a part at a time, which bounds the memory. A cell is a source's word and a target's.
constexpr size_t kCellsInAPart = 24'000'000;
constexpr size_t kLeastPairsInAPart = 500;
constexpr size_t kMostWords = 80;
/// After so many parts, only one in so many is used.
constexpr int64_t kFirstParts = 8;
constexpr uint64_t kPairsForAnExample = 3;
constexpr int kTries = 8;             ///< to find an aligned phrase
constexpr int64_t kRareWord = 300;    ///< under one in so many words, so no article or pronoun
constexpr size_t kLongestEnding = 3;  ///< bytes by which a word may differ from its term
constexpr int64_t kGuidedForAPlainRow = 4;

/// One side's words.
struct Vocabulary {
  std::unordered_map<std::string, int32_t> ids;
  std::vector<int64_t> counts;
  int64_t total = 0;

  static std::string key_of(const TranslationRow& row, std::string_view word) {
    return fmt::format("{} {} {}", row.from, row.to, content::folded(word));
  }

  int32_t add(const TranslationRow& row, std::string_view word) {
    const int32_t id = ids.try_emplace(key_of(row, word), ids.size()).first->second;
    counts.resize(ids.size());
    ++counts[id];
    ++total;
    return id;
  }
};

/// Makes one example. Each side is numbered: 0 is the source and 1 the target.
class Maker {
 public:
  Maker(const TranslationRow& row, const WordAlignment& alignment, size_t index,
        const std::array<Vocabulary, 2>& vocabularies, std::string& spare_term)
      : row_(row),
        alignment_(alignment),
        ids_(alignment.words(index)),
        links_(alignment.links(index)),
        vocabularies_(vocabularies),
        spare_term_(spare_term),
        key_(text_hash(row.source) ^ text_hash(row.target)),
        texts_{row.source, row.target},
        words_{content::split_words(row.source), content::split_words(row.target)} {}

  std::optional<TranslationRow> make() {
    const uint64_t kind = below(10);  // half have tags, and some of those something else as well
    if (kind >= 4 && kind < 8) add_some(Role::term, 3);
    if (kind == 3 || kind >= 8) add_some(Role::placeholder, 3);
    if (kind < 5) add_some(Role::tag, content::kMostMarkedPairs);
    if (phrases_.empty()) return {};
    std::ranges::sort(phrases_, {},
                      [](const Phrase& one) { return std::pair(one.words[0].first, SIZE_MAX - one.words[0].end); });
    TranslationRow made = row_;
    int placeholders = 0;
    for (Phrase& phrase : phrases_) {
      if (phrase.role == Role::placeholder) phrase.replaced.fill(fmt::format("{{{}}}", placeholders++));
      if (phrase.role == Role::term) made.guidance.terms.push_back(term_of(phrase));
    }
    made.shown = {written(0), written(1)};
    return made;
  }

 private:
  enum class Role : uint8_t { tag, term, placeholder };

  struct Phrase {
    Role role;
    std::array<Range, 2> words;
    std::array<std::string, 2> replaced;  ///< by this, unless it is empty
  };

  uint64_t below(uint64_t count) { return random_bits(key_, draws_++) % count; }

  Range bytes_of(const Phrase& phrase, size_t side) const {
    const char* start = texts_[side].data();
    return {static_cast<size_t>(words_[side][phrase.words[side].first].begin() - start),
            static_cast<size_t>(words_[side][phrase.words[side].end - 1].end() - start)};
  }

  std::string text_of(const Phrase& phrase, size_t side) const {
    const Range bytes = bytes_of(phrase, side);
    return std::string(texts_[side].substr(bytes.first, bytes.end - bytes.first));
  }

  void add_some(Role role, size_t most) {
    size_t wanted = 1;
    while (wanted < most && below(3) == 0) ++wanted;
    const size_t size = words_[0].size();
    // A script without spaces has a word for each character.
    const size_t longest = (role == Role::tag ? 4 : 2) * (is_unspaced(first_character(texts_[0])) ? 2 : 1);
    for (int tries = kTries * static_cast<int>(wanted); tries > 0 && wanted > 0; --tries) {
      const size_t first = below(size);
      const Range source{first, std::min(size, first + 1 + below(longest))};
      const std::optional<Range> target = links_.translation_of(source);
      if (!target || !suits({role, {source, *target}})) continue;
      phrases_.push_back({role, {source, *target}});
      --wanted;
    }
  }

  bool suits(const Phrase& phrase) const {
    const bool is_copied = text_of(phrase, 0) == text_of(phrase, 1);
    for (size_t side = 0; side < 2; ++side) {
      const auto [first, end] = phrase.words[side];
      const std::span<const std::string_view> all = words_[side];
      if (!content::is_word(all[first]) || !content::is_word(all[end - 1])) return false;
      // Tags around all of a sentence need no model. An apostrophe within a word is no place for one.
      if (std::ranges::none_of(all.first(first), content::is_word) &&
          std::ranges::none_of(all.subspan(end), content::is_word))
        return false;
      if (first > 1 && is_one_of(first_character(all[first - 1]), U"'’") &&
          all[first - 2].end() == all[first - 1].begin())
        return false;
      for (size_t word = first; word < end && phrase.role != Role::tag; ++word) {
        const Vocabulary& vocabulary = vocabularies_[side];
        const bool is_rare = vocabulary.counts[ids_[side][word]] * kRareWord < vocabulary.total;
        if (!content::is_word(all[word]) || all[word].size() > content::kMostTermBytes / kMostWords * 4) return false;
        if (!is_rare && !is_unspaced(first_character(all[word])) && !(is_copied && phrase.role == Role::placeholder))
          return false;
      }
    }
    return std::ranges::all_of(phrases_, [&](const Phrase& other) {
      const auto relation = [&](size_t side) {
        const Range own = phrase.words[side];
        const Range others = other.words[side];
        if (own.end <= others.first || others.end <= own.first) return 1;
        const bool is_idle = own == others && other.role == Role::tag;
        return phrase.role == Role::tag && own.first <= others.first && own.end >= others.end && !is_idle ? 2 : 0;
      };
      return relation(0) != 0 && relation(0) == relation(1);
    });
  }

  /// As a glossary would have it: the shortest form of the target's word that translates the source's too.
  content::Term term_of(Phrase& phrase) {
    content::Term term{text_of(phrase, 0), text_of(phrase, 1)};
    // Some terms are not what the model would write, or else it would never learn to obey one.
    std::string spare = std::exchange(spare_term_, term.target);
    if (below(5) == 0 && !spare.empty()) return {term.source, phrase.replaced[1] = std::move(spare)};
    const int32_t source = ids_[0][phrase.words[0].end - 1];
    const std::string_view word = words_[1][phrase.words[1].end - 1];
    const float own = alignment_.probability(source, ids_[1][phrase.words[1].end - 1]);
    for (size_t ending = kLongestEnding; ending > 0; --ending) {
      if (word.size() <= kLongestEnding + ending || character_start(word, word.size() - ending) != word.size() - ending)
        continue;
      const auto stem = vocabularies_[1].ids.find(Vocabulary::key_of(row_, word.substr(0, word.size() - ending)));
      if (stem == vocabularies_[1].ids.end() || 4 * alignment_.probability(source, stem->second) < own) continue;
      term.target.resize(term.target.size() - ending);
      break;
    }
    return term;
  }

  std::string written(size_t side) const {
    std::vector<Range> tags;
    std::map<size_t, const Phrase*, std::greater<>> replaced;
    for (const Phrase& phrase : phrases_) {
      if (phrase.role == Role::tag) tags.push_back(bytes_of(phrase, side));
      if (!phrase.replaced[side].empty()) replaced[phrase.words[side].first] = &phrase;
    }
    std::string text(texts_[side]);
    for (const auto& [first, phrase] : replaced) {
      const Range bytes = bytes_of(*phrase, side);
      text.replace(bytes.first, bytes.end - bytes.first, phrase->replaced[side]);
      for (Range& tag : tags) {
        for (size_t* edge : {&tag.first, &tag.end}) {
          if (*edge >= bytes.end) *edge = *edge - bytes.end + bytes.first + phrase->replaced[side].size();
        }
      }
    }
    return content::with_pair_markers(text, tags);
  }

  const TranslationRow& row_;
  const WordAlignment& alignment_;
  const WordAlignment::Words& ids_;
  WordAlignment::Links links_;
  const std::array<Vocabulary, 2>& vocabularies_;
  std::string& spare_term_;
  uint64_t key_;
  uint64_t draws_ = 0;
  std::array<std::string_view, 2> texts_;
  std::array<std::vector<std::string_view>, 2> words_;
  std::vector<Phrase> phrases_;
};

class Parts {
 public:
  explicit Parts(const std::function<void(TranslationRow)>& take) : take_(take) {}

  void add(TranslationRow row) {
    row.source = trim(row.source);
    row.target = trim(row.target);
    const std::array words{content::split_words(row.source), content::split_words(row.target)};
    if (std::max(words[0].size(), words[1].size()) > kMostWords || words[0].empty() || words[1].empty()) return;
    cells_ += words[0].size() * words[1].size() + kMostWords;  // a row itself takes about so much room
    if (part_ < kFirstParts || part_ % kFirstParts == 0) {
      WordAlignment::Words& ids = ids_.emplace_back();
      for (size_t side = 0; side < 2; ++side) {
        for (const std::string_view word : words[side]) ids[side].push_back(vocabularies_[side].add(row, word));
      }
      rows_.push_back(std::move(row));
    }
    if (cells_ >= kCellsInAPart) finish();
  }

  void finish() {
    if (rows_.size() >= kLeastPairsInAPart) make_examples(WordAlignment(std::move(ids_)));
    ids_ = {};
    rows_ = {};
    vocabularies_ = {};
    cells_ = 0;
    ++part_;
  }

 private:
  void make_examples(const WordAlignment& alignment) {
    std::map<LanguagePair, std::string> spare_terms;
    for (size_t index = 0; index < rows_.size(); ++index) {
      const TranslationRow& row = rows_[index];
      const auto has_codes = [](std::string_view text) {
        return content::has_pair_marker(text) || content::find_placeholder(text);
      };
      if (index % kPairsForAnExample != 0 || has_codes(row.source) || has_codes(row.target) ||
          !row.guidance.terms.empty())
        continue;
      if (auto made = Maker(row, alignment, index, vocabularies_, spare_terms[{row.from, row.to}]).make())
        take_(std::move(*made));
    }
  }

  const std::function<void(TranslationRow)>& take_;
  std::vector<TranslationRow> rows_;
  std::vector<WordAlignment::Words> ids_;
  std::array<Vocabulary, 2> vocabularies_;
  size_t cells_ = 0;
  int64_t part_ = 0;
};

}  // namespace

void augment(const Input& input, const std::function<void(TranslationRow)>& take) {
  Parts parts(take);
  std::map<LanguagePair, int64_t> lacking;  // plain rows, times kGuidedForAPlainRow
  read_rows(input, [&](DataRow any, const RowReader& /*reader*/) {
    auto* row = std::get_if<TranslationRow>(&any);
    if (row == nullptr) return;
    int64_t& lack = lacking[{row->from, row->to}];
    lack += row->guidance.cues() != 0 ? 1 : -kGuidedForAPlainRow;
    if (lack >= kGuidedForAPlainRow && row->guidance.cues() != 0 && text_hash(row->target) % 2 == 0) {
      take({row->from, row->to, row->source, row->target});
      lack -= kGuidedForAPlainRow;
    }
    if ((input.augmented & kTagsCue) != 0) parts.add(std::move(*row));
  });
  parts.finish();
}

}  // namespace octavo
