// Puts a segment's codes and terms into a model's output.

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "text/characters.h"
#include "translate/content/output_words.h"
#include "translate/content/placeholders.h"
#include "translate/content/segment.h"
#include "translate/content/words.h"

namespace octavo::content {
namespace {

constexpr double kBarred = -std::numeric_limits<double>::infinity();
constexpr double kNearness = 0.1;  ///< tells two equal words apart by where they stand
constexpr double kAtomWeight = 4;

bool has_any(std::string_view text, std::string_view bytes) {
  return text.find_first_of(bytes) != std::string_view::npos;
}

/// The space between two words, unless their script has none.
std::string space_between(const OutputWord& first, const OutputWord& second) {
  return is_unspaced(last_character(first.text)) || is_unspaced(first_character(second.text)) ? "" : " ";
}

}  // namespace

class Segment::Restorer {
 public:
  Restorer(const Segment& segment, std::string_view output, std::span<const std::string> probe_outputs)
      : segment_(segment), codes_(segment.source_.codes), probe_outputs_(probe_outputs) {
    for (const Code& code : codes_) {
      if (!code.is_text) continue;
      syntax_ += code.frame.bytes.starts_with('%') ? "%{}" : code.frame.bytes.starts_with('<') ? "<>{}" : "{}";
      has_markup_ = has_markup_ || code.frame.bytes.starts_with('<') || code.frame.bytes.starts_with('&');
    }
    std::erase_if(syntax_, [&](char byte) { return segment.own_.find(byte) != std::string::npos; });
    output_ = segment.has_markers_ ? without_pair_markers(output) : Unmarked{std::string(output)};
    read(output_.text);
  }

  Passage finish() {
    if (!segment_.is_plain()) {
      add_missing_atoms();
      for (const Wanted& term : segment_.terms_) place_term(term);
      keep_atoms_apart();
      for (const Mark& space : segment_.spaces_) place_space(space);
      for (const Mark& mark : segment_.marks_)
        marks_.emplace_back(std::max(slot_of(mark), marks_.empty() ? 0 : marks_.back().first), mark.code);
    }
    result_ = segment_.before_;
    write(segment_.all_, {0, words_.size()});
    write_marks(SIZE_MAX);
    for (const auto& [word, code] : spaces_) result_.add_code(codes_[code]);
    result_.append(segment_.after_);
    return std::move(result_);
  }

 private:
  /// A placeholder that the source lacks could break the program that formats the text.
  bool is_invented(const Placeholder& found) const {
    if (found.kind == Placeholder::Kind::tag || found.kind == Placeholder::Kind::entity) return has_markup_;
    const bool may_be_percentage = found.text.size() == 2 && is_digit(last_character(found.text));  // as in Turkish
    return !may_be_percentage || has_any(syntax_, "%");
  }

  void add_words(std::string_view text) {
    for (const std::string_view word : split_words(text)) {
      gap_.append(text.begin(), word.begin());
      text = {word.end(), text.end()};
      if (has_any(word, syntax_)) {
        drop();
      } else {
        words_.push_back({std::exchange(gap_, {}), std::string(word), -1, false, markers_around(word)});
      }
    }
    gap_ += text;
  }

  uint32_t markers_around(std::string_view word) const {
    uint32_t bits = 0;
    for (size_t pair = 0; pair < kMostMarkedPairs; ++pair)
      bits |= output_.ranges[pair].has(static_cast<size_t>(word.data() - output_.text.data())) ? 1U << pair : 0;
    return bits;
  }

  /// What stood on its two sides must not join.
  void drop() { gap_ = " "; }

  void read(std::string_view output) {
    std::multimap<std::string_view, size_t> unused;  // equal ones stay in order
    for (size_t atom = 0; atom < segment_.atoms_.size(); ++atom) unused.emplace(segment_.atoms_[atom].stand_in, atom);
    size_t done = 0;
    for (auto found = find_placeholder(output); found;
         found = find_placeholder(output, static_cast<size_t>(found->text.end() - output.begin()))) {
      const auto own = unused.lower_bound(found->text);
      const bool is_own = own != unused.end() && own->first == found->text;
      if (!is_own && !is_invented(*found)) continue;
      add_words({output.begin() + done, found->text.begin()});
      done = static_cast<size_t>(found->text.end() - output.begin());
      if (is_own) {
        words_.push_back({std::exchange(gap_, {}), "", static_cast<int64_t>(unused.extract(own).mapped()), false,
                          markers_around(found->text)});
      } else {
        drop();
      }
    }
    add_words(output.substr(done));
    for (OutputWord& word : words_)
      word.gap = word.gap.find_first_not_of(' ') == std::string::npos ? word.gap.substr(0, 1) : word.gap;
    if (!words_.empty()) words_.front().gap.clear();
    for (const auto& [stand_in, atom] : unused) missing_.push_back(atom);
    std::ranges::sort(missing_);
  }

  /// The boundary in `room` that has the same share of its words before it as `word` has of those in `span`. It lies
  /// just before a word or, if it `trails`, just after one.
  size_t boundary_like(size_t word, const Span& span, Range room, bool trails) const {
    const std::vector<size_t>& before = segment_.words_before_;
    std::vector<size_t> counted;
    for (size_t index = room.first; index < room.end; ++index) {
      if (words_[index].counts()) counted.push_back(index);
    }
    if (counted.empty()) return room.first;
    const size_t all = std::max<size_t>(before[span.end] - before[span.first], 1);
    const size_t own = before[std::clamp(word, span.first, span.end)] - before[span.first];
    const size_t place = (2 * own * counted.size() + all) / (2 * all);
    return place == counted.size() || (trails && place > 0) ? counted[place - 1] + 1 : counted[place];
  }

  Range range_like(const Span& inner, const Span& outer, Range room) const {
    const size_t first = boundary_like(inner.first, outer, room, false);
    return {std::min(first, room.end - (room.empty() ? 0 : 1)),
            std::min(std::max(boundary_like(inner.end, outer, room, true), first + 1), room.end)};
  }

  void insert(size_t at, OutputWord word) {
    const bool follows = at == words_.size() || !words_[at].counts();
    if (at > 0) word.gap = follows ? space_between(words_[at - 1], word) : words_[at].gap;
    if (!follows) words_[at].gap = space_between(word, words_[at]);
    words_.insert(words_.begin() + static_cast<int64_t>(at), std::move(word));
  }

  void add_missing_atoms() {
    // Among the output's words, as it stands among those of the source that the output has.
    const auto counted = static_cast<size_t>(std::ranges::count_if(words_, &OutputWord::counts));
    const size_t known = std::max<size_t>(segment_.words_before_.back() - missing_.size(), 1);
    size_t at = 0;
    size_t passed = 0;
    for (size_t index = 0; index < missing_.size(); ++index) {
      const size_t own = segment_.words_before_[segment_.atoms_[missing_[index]].word] - index;
      const size_t place = (2 * own * counted + known) / (2 * known);
      while (at < words_.size() && (passed < place || (passed < counted && !words_[at].counts())))
        passed += words_[at++].counts() ? 1 : 0;
      insert(at++, {.atom = static_cast<int64_t>(missing_[index])});
    }

    std::vector<int64_t*> places;
    std::vector<int64_t> unnumbered;
    for (OutputWord& word : words_) {
      if (word.atom < 0 || !code_of(word).is_text || !has_unnumbered(code_of(word).frame.bytes)) continue;
      places.push_back(&word.atom);
      unnumbered.push_back(word.atom);
    }
    std::ranges::sort(unnumbered);
    for (size_t index = 0; index < places.size(); ++index) *places[index] = unnumbered[index];
  }

  const Code& code_of(const OutputWord& word) const { return codes_[segment_.atoms_[word.atom].code]; }

  /// So that no neighbour becomes part of a placeholder or a URL.
  void keep_atoms_apart() {
    const bool quotes_atoms = segment_.own_.find("'\ufffc") != std::string::npos;
    for (size_t index = 0; index < words_.size(); ++index) {
      OutputWord& word = words_[index];
      if (word.atom < 0 || !code_of(word).is_text) continue;
      const std::optional<Placeholder> own = find_placeholder(code_of(word).frame.bytes);
      const bool is_address = own && own->kind == Placeholder::Kind::address;
      if (index > 0 && word.gap.empty()) {
        OutputWord& previous = words_[index - 1];
        if (previous.text == "'" && !quotes_atoms) previous.text = "’";  // ICU would take it for a quote
        const bool joins = has_any(previous.text, "%{") || (is_address && !has_any(previous.text, "(<\"") &&
                                                            !is_unspaced(last_character(previous.text)));
        if (joins || (previous.text == "$" && segment_.own_.find("$\ufffc") == std::string::npos)) word.gap = " ";
      }
      size_t next = index + 1;
      while (next < words_.size() && words_[next].gap.empty() && words_[next].text.size() == 1 &&
             has_any(words_[next].text, ".,;:!?"))
        ++next;
      if (next == words_.size() || !words_[next].gap.empty()) continue;
      const bool ends_address = has_any(words_[next].text, ")>\"") || is_unspaced(first_character(words_[next].text));
      const std::string& bytes = code_of(word).frame.bytes;
      const bool is_open_ended =
          is_digit(last_character(bytes)) || (bytes.starts_with('$') && is_letter(last_character(bytes)));
      const bool would_run_on = is_open_ended && next == index + 1 && words_[next].counts();
      if ((is_address && !ends_address) || would_run_on) words_[next].gap = " ";
    }
  }

  /// How much speaks for each word's being the translation of `span`, whose words are `phrase`.
  std::vector<double> weights_for(const Span& span, std::string_view phrase, Range expected) const {
    std::vector<double> weights = likeness(words_, phrase);
    for (size_t index = 0; index < words_.size(); ++index) {
      const OutputWord& word = words_[index];
      double& weight = weights[index];
      if (word.atom >= 0) {
        weight = Range{span.first, span.end}.has(segment_.atoms_[word.atom].word) ? kAtomWeight : -kAtomWeight;
      } else if (word.counts()) {
        weight += (expected.has(index) ? kNearness : 0) - kLeastLikeness;
      } else {
        weight = span.text.find(word.text) != std::string::npos ? kNearness / 2 : -kNearness;
      }
    }
    return weights;
  }

  std::string phrase_of(const Span& span) const {
    return span.probe >= 0 ? span.text + ' ' + probe_outputs_[span.probe] : span.text;
  }

  /// The output may have the term already, also with a short ending.
  std::optional<Range> find_term(std::string_view target) const {
    constexpr size_t kLongestEnding = 3;
    const std::vector<std::string_view> wanted = split_words(target);
    for (size_t first = 0; first + wanted.size() <= words_.size(); ++first) {
      const auto fits = [&](std::string_view one, const OutputWord& word) {
        const bool may_end = one.size() > kLongestEnding && word.text.size() <= one.size() + kLongestEnding;
        const std::string own =
            first == 0 && is_lower_case(first_character(one)) ? with_first_case(word.text, false) : word.text;
        return !word.is_term && (own == one || (may_end && own.starts_with(one)));
      };
      if (std::ranges::equal(wanted, std::span(words_).subspan(first, wanted.size()), fits))
        return Range{first, first + wanted.size()};
    }
    return {};
  }

  /// A model that knows only sentences may invent a whole one for the term's own probe. So the words that stay when the
  /// source loses the term do not count.
  std::optional<Range> find_by_contrast(const Wanted& term, std::vector<double> weights, Range expected) const {
    const Range all{0, words_.size()};
    const std::optional<Range> probed = heaviest_run(weights, all);
    const std::string& contrast = probe_outputs_[term.contrast];
    const std::vector<double> kept = likeness(words_, contrast);
    for (size_t index = 0; index < words_.size(); ++index) {
      if (kept[index] >= kLeastLikeness) weights[index] = std::min(weights[index], -kNearness);
    }
    if (const std::optional<Range> agreed = heaviest_run(weights, all)) return agreed;
    const size_t length = segment_.words_before_[term.span.end] - segment_.words_before_[term.span.first];
    if (probed && probed->end - probed->first <= length) return probed;
    const std::optional<Range> lost = lost_words(words_, contrast, expected, length);
    return lost ? lost : probed;
  }

  void place_term(const Wanted& term) {
    const Range all{0, words_.size()};
    if (const std::optional<Range> there = find_term(term.target)) {
      for (size_t index = there->first; index < there->end; ++index) words_[index].is_term = true;
      return;
    }
    const Range expected = range_like(term.span, segment_.all_.span, all);
    std::vector<double> weights = weights_for(term.span, phrase_of(term.span) + ' ' + term.target, expected);
    for (size_t index = 0; index < words_.size(); ++index) {
      if (words_[index].atom >= 0 || words_[index].is_term) weights[index] = kBarred;
    }
    const std::optional<Range> found =
        term.contrast < 0 ? heaviest_run(weights, all) : find_by_contrast(term, std::move(weights), expected);
    if (!found)
      return insert(boundary_like(term.span.first, segment_.all_.span, all, false),
                    {.text = term.target, .is_term = true});
    OutputWord& word = words_[found->first];
    const bool opens_sentence = found->first == 0 && !is_lower_case(first_character(word.text)) &&
                                folded(term.target) == term.target &&
                                !is_lower_case(first_character(trim(segment_.own_)));
    word.text = opens_sentence ? with_first_case(term.target, true) : term.target;
    word.is_term = true;
    words_.erase(words_.begin() + static_cast<int64_t>(found->first) + 1,
                 words_.begin() + static_cast<int64_t>(found->end));
  }

  /// Twice a boundary, and one more if it comes after the gap there.
  size_t slot_of(const Mark& mark) const {
    const size_t boundary = boundary_like(mark.word, segment_.all_.span, {0, words_.size()}, mark.trails);
    return 2 * boundary + (mark.trails || boundary == words_.size() || !words_[boundary].counts() ? 0 : 1);
  }

  void place_space(const Mark& space) {
    size_t at = boundary_like(space.word, segment_.all_.span, {0, words_.size()}, false);
    at = std::max({at, size_t{1}, spaces_.empty() ? 0 : std::min(spaces_.rbegin()->first + 1, words_.size() - 1)});
    const auto has_gap = [](const OutputWord& word) { return !word.gap.empty(); };
    const auto from = words_.begin() + static_cast<int64_t>(std::min(at, words_.size()));
    if (const auto spaced = std::find_if(from, words_.end(), has_gap); spaced != words_.end())
      at = static_cast<size_t>(spaced - words_.begin());
    spaces_.emplace(std::max(at, spaces_.empty() ? 0 : spaces_.rbegin()->first), space.code);
  }

  std::optional<Range> locate(const Pair& pair, const Pair& outer, Range room, const std::vector<bool>& taken,
                              bool guesses) const {
    if (pair.span.first == pair.span.end) return {};
    const Range expected = range_like(pair.span, outer.span, room);
    std::vector<double> weights(words_.size(), -1);
    const auto is_marked = [&](const OutputWord& word) {
      return pair.marker >= 0 && (word.marked >> pair.marker & 1) != 0;
    };
    if (pair.open < 0 || pair.close < 0) {
      const Range side{pair.open < 0 ? room.first : expected.first, pair.close < 0 ? room.end : expected.end};
      std::fill(weights.begin() + static_cast<int64_t>(side.first), weights.begin() + static_cast<int64_t>(side.end),
                1);
    } else if (pair.span.first <= outer.span.first && pair.span.end >= outer.span.end) {
      std::ranges::fill(weights, 1);
    } else if (!guesses && std::ranges::any_of(words_, is_marked)) {
      std::ranges::transform(words_, weights.begin(),
                             [&](const OutputWord& word) { return is_marked(word) ? 1 : -kNearness; });
    } else if (guesses || (pair.span.probe < 0 && pair.marker < 0 && has_words(pair.span.text))) {
      std::fill(weights.begin() + static_cast<int64_t>(expected.first),
                weights.begin() + static_cast<int64_t>(expected.end), 1);
    } else {
      std::string phrase = phrase_of(pair.span);
      for (const Wanted& term : segment_.terms_) {
        if (term.span.first < pair.span.end && term.span.end > pair.span.first) phrase += ' ' + term.target;
      }
      weights = weights_for(pair.span, phrase, expected);
    }
    for (size_t index = room.first; index < room.end; ++index) {
      if (taken[index]) weights[index] = kBarred;
    }
    return heaviest_run(weights, room);
  }

  /// The pairs within `outer`, in the order of the output. One that finds no words stands empty.
  std::vector<std::pair<Range, const Pair*>> place_pairs(const Pair& outer, Range room) const {
    std::vector<std::pair<Range, const Pair*>> placed;
    std::vector<const Pair*> left(outer.inner.size());
    std::ranges::transform(outer.inner, left.begin(), [](const Pair& pair) { return &pair; });
    std::ranges::stable_partition(left, [](const Pair* pair) { return pair->open < 0 || pair->close < 0; });
    std::vector<bool> taken(left.empty() ? 0 : words_.size());
    for (const bool guesses : {false, true}) {
      std::erase_if(left, [&](const Pair* pair) {
        const std::optional<Range> found = locate(*pair, outer, room, taken, guesses);
        if (!found) return false;
        placed.emplace_back(*found, pair);
        std::fill(taken.begin() + static_cast<int64_t>(found->first), taken.begin() + static_cast<int64_t>(found->end),
                  true);
        return true;
      });
    }
    const size_t with_words = placed.size();
    for (const Pair* pair : left) {
      size_t at = pair->open < 0    ? room.first
                  : pair->close < 0 ? room.end
                                    : boundary_like(pair->span.first, outer.span, room, pair->trails);
      for (const auto& [range, other] : std::span(placed).first(with_words)) {
        if (other->open < 0) at = std::max(at, range.end);
        if (other->open >= 0 && pair->close >= 0 && (range.has(at) || (other->close < 0 && at > range.first)))
          at = range.first;
      }
      placed.emplace_back(Range{at, at}, pair);
    }
    std::ranges::stable_sort(placed, {}, [](const auto& one) {
      return std::tuple(one.second->open < 0 ? 0 : one.second->close < 0 ? 2 : 1, one.first.first, one.first.end);
    });
    return placed;
  }

  void write_marks(size_t last_slot) {
    for (; next_mark_ < marks_.size() && marks_[next_mark_].first <= last_slot; ++next_mark_)
      result_.add_code(codes_[marks_[next_mark_].second]);
  }

  /// All between the last word and the next, once.
  void write_gap() {
    if (std::exchange(has_gap_, true) || next_word_ == words_.size()) return;
    write_marks(2 * next_word_);
    if (!spaces_.contains(next_word_)) result_.add_text(words_[next_word_].gap);
    while (!spaces_.empty() && spaces_.begin()->first <= next_word_)
      result_.add_code(codes_[spaces_.extract(spaces_.begin()).mapped()]);
  }

  void write_words(size_t end) {
    for (; next_word_ < end; ++next_word_, has_gap_ = false) {
      write_gap();
      write_marks(2 * next_word_ + 1);
      const OutputWord& word = words_[next_word_];
      word.atom >= 0 ? result_.add_code(code_of(word)) : result_.add_text(word.text);
    }
  }

  void write(const Pair& outer, Range room) {
    for (const auto& [range, pair] : place_pairs(outer, room)) {
      write_words(range.first);
      if (!range.empty() || (!pair->trails && range.first < room.end)) write_gap();
      if (pair->open >= 0) result_.add_code(codes_[pair->open]);
      write(*pair, range);
      if (pair->close >= 0) result_.add_code(codes_[pair->close]);
    }
    write_words(room.end);
  }

  const Segment& segment_;
  const std::vector<Code>& codes_;
  std::span<const std::string> probe_outputs_;
  std::string syntax_;  ///< characters that the model may not add
  bool has_markup_ = false;

  Unmarked output_;
  std::vector<OutputWord> words_;
  std::string gap_;
  std::vector<size_t> missing_;
  std::multimap<size_t, size_t> spaces_;          ///< codes, by the word whose gap they take
  std::vector<std::pair<size_t, size_t>> marks_;  ///< each one's slot and code

  Passage result_;
  size_t next_word_ = 0;
  size_t next_mark_ = 0;
  bool has_gap_ = false;
};

Passage Segment::restore(std::string_view output, std::span<const std::string> probe_outputs) const {
  if (!is_plain() || find_placeholder(output)) return Restorer(*this, output, probe_outputs).finish();
  Passage plain;
  plain.add_text(output);
  return plain;
}

}  // namespace octavo::content
