#include "translate/content/segment.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/content/markers.h"
#include "translate/content/placeholders.h"
#include "translate/content/words.h"

namespace octavo::content {
namespace {

using Kind = Code::Kind;

constexpr size_t kMostProbes = 16;
constexpr size_t kLongestShown = 24;  ///< bytes of a placeholder that stands for itself
constexpr std::string_view kAtomMarker = "\ufffc";

/// One space for each run of spaces, and none at the ends.
std::string tidied(std::string_view text) {
  std::string result;
  for (const char byte : trim(text)) {
    if (byte != ' ' || !result.ends_with(' ')) result += byte;
  }
  return result;
}

std::string without_atoms(std::string_view text) {
  std::string bare = tidied(replace_all(text, kAtomMarker, " "));
  for (const char* stop : {".", ",", "!", "?"}) bare = replace_all(bare, std::string(" ") + stop, stop);
  return bare;
}

}  // namespace

class Segment::Builder {
 public:
  Builder(Segment& segment, const Glossary* glossary, bool uses_markers)
      : segment_(segment), codes_(segment.source_.codes) {
    locate_codes();
    uses_markers_ = uses_markers && !has_pair_marker(text_);
    peel_ends();
    words_ = split_words(text_);
    segment_.words_before_.push_back(0);
    for (const std::string_view word : words_)
      segment_.words_before_.push_back(segment_.words_before_.back() +
                                       (is_word(word) || word.starts_with(kAtomMarker) ? 1 : 0));
    if (glossary != nullptr) {
      for (Glossary::Match& match : glossary->find(words_))
        segment_.terms_.push_back({probed(span_of(match.first, match.end)), std::move(match.target)});
    }
    sort_codes();
    probe_pairs(segment_.all_);
    write_texts();
  }

 private:
  /// Leaves only the atoms' markers in the text.
  void locate_codes() {
    std::vector<size_t> open;
    segment_.source_.visit([&](std::string_view part) { text_ += part; },
                           [&](const Code& code) {
                             const size_t index = offsets_.size();
                             offsets_.push_back(text_.size());
                             partners_.push_back(-1);
                             if (code.kind == Kind::atom) text_ += kAtomMarker;
                             if (code.kind == Kind::space) text_ += ' ';
                             if (code.kind == Kind::open) open.push_back(index);
                             if (code.kind != Kind::close || open.empty()) return;
                             partners_[index] = static_cast<int64_t>(open.back());
                             partners_[open.back()] = static_cast<int64_t>(index);
                             open.pop_back();
                           });
  }

  /// Codes before or after all the words stay there, unless their partners stand among the words.
  void peel_ends() {
    const std::string_view inner = trim(text_);
    const auto start = static_cast<size_t>(inner.data() - text_.data());
    const auto is_outside = [&](size_t index) {
      return codes_[index].kind != Kind::atom && (offsets_[index] <= start || offsets_[index] >= start + inner.size());
    };
    const auto stays = [&](size_t index) {
      return is_outside(index) && (partners_[index] < 0 || is_outside(partners_[index]));
    };
    end_ = codes_.size();
    while (first_ < end_ && offsets_[first_] <= start && stays(first_)) ++first_;
    while (end_ > first_ && offsets_[end_ - 1] > start && stays(end_ - 1)) --end_;

    const std::string_view source = segment_.source_.text;
    const auto take = [&](std::string_view side, size_t first, size_t end, Passage& taken) {
      taken = {std::string(side),
               {codes_.begin() + static_cast<int64_t>(first), codes_.begin() + static_cast<int64_t>(end)}};
    };
    const auto is_blank = [](char32_t character) {
      return is_white_space(character) && character != static_cast<char32_t>(Kind::space);
    };
    size_t head = 0;
    size_t tail = source.size();
    for (size_t index = 0, at = 0; index < codes_.size(); ++index, at += kMarkerBytes) {
      at = find_marker(source, at);
      if (index < first_) head = at + kMarkerBytes;
      if (index == end_) tail = at;
    }
    while (is_blank(first_character(source.substr(head)))) head += to_utf8(first_character(source.substr(head))).size();
    while (is_blank(last_character(source.substr(0, tail)))) tail = character_start(source, tail - 1);
    take(source.substr(0, head), 0, first_, segment_.before_);
    take(source.substr(tail), end_, codes_.size(), segment_.after_);
  }

  size_t offset_of(std::string_view word) const { return static_cast<size_t>(word.data() - text_.data()); }

  /// How many words start before this offset.
  size_t words_up_to(size_t offset) const {
    return static_cast<size_t>(
        std::ranges::partition_point(words_, [&](std::string_view word) { return offset_of(word) < offset; }) -
        words_.begin());
  }

  Span span_of(size_t first, size_t end) const {
    if (first >= end) return {first, first};
    return {first, end, tidied(replace_all({words_[first].begin(), words_[end - 1].end()}, kAtomMarker, " "))};
  }

  Span probed(Span span) {
    if (segment_.probes_.size() == kMostProbes || !has_words(span.text)) return span;
    span.probe = static_cast<int>(segment_.probes_.size());
    segment_.probes_.push_back(span.text);
    return span;
  }

  Mark mark_at(size_t index) const {
    const size_t word = words_up_to(offsets_[index]);
    return {index, word, word > 0 && offset_of(words_[word - 1]) + words_[word - 1].size() >= offsets_[index]};
  }

  bool is_among_words(int64_t index) const {
    return index >= static_cast<int64_t>(first_) && index < static_cast<int64_t>(end_);
  }

  void sort_codes() {
    std::vector<Pair> path{{span_of(0, words_.size())}};
    const auto close = [&](size_t end, int64_t code) {
      Pair pair = std::move(path.back());
      path.pop_back();
      pair.span = span_of(pair.span.first, end);
      pair.close = code;
      path.back().inner.push_back(std::move(pair));
    };
    for (size_t index = first_; index < end_; ++index) {
      if (codes_[index].kind == Kind::close && !is_among_words(partners_[index])) path.emplace_back();
    }
    for (size_t index = first_; index < end_; ++index) {
      const Mark mark = mark_at(index);
      const Kind kind = codes_[index].kind;
      if (kind == Kind::atom) {
        segment_.atoms_.push_back({index, mark.word});
      } else if (kind == Kind::space) {
        segment_.spaces_.push_back(mark);
      } else if (kind == Kind::mark) {
        segment_.marks_.push_back(mark);
      } else if (kind == Kind::close) {
        close(mark.word, static_cast<int64_t>(index));
      } else {
        // One that opens within a word takes all of it.
        const bool is_inside =
            mark.trails && offset_of(words_[mark.word - 1]) + words_[mark.word - 1].size() > offsets_[index];
        path.push_back({{mark.word - (is_inside ? 1 : 0)}, static_cast<int64_t>(index), -1, mark.trails});
      }
    }
    while (path.size() > 1) close(words_.size(), -1);
    segment_.all_ = std::move(path.front());
  }

  void probe_pairs(Pair& outer) {
    const std::vector<size_t>& before = segment_.words_before_;
    for (Pair& pair : outer.inner) {
      const bool has_all =
          before[pair.span.end] - before[pair.span.first] == before[outer.span.end] - before[outer.span.first];
      if (!has_all && pair.open >= 0 && pair.close >= 0) mark_or_probe(pair);
      probe_pairs(pair);
    }
  }

  void mark_or_probe(Pair& pair) {
    if (!uses_markers_ || marked_.size() == kMostMarkedPairs || !has_words(pair.span.text)) {
      pair.span = probed(std::move(pair.span));
      return;
    }
    pair.marker = static_cast<int>(marked_.size());
    const std::string_view last = words_[pair.span.end - 1];
    marked_.push_back({offset_of(words_[pair.span.first]), offset_of(last) + last.size()});
  }

  void write_texts() {
    std::set<std::string> shown;
    for (Atom& atom : segment_.atoms_) {
      const Code& code = codes_[atom.code];
      const std::optional<Placeholder> own = !uses_markers_ && code.is_text && code.frame.slots.empty()
                                                 ? find_placeholder(code.frame.bytes)
                                                 : std::nullopt;
      if (own && own->kind == Placeholder::Kind::variable && own->text == code.frame.bytes &&
          own->text.size() <= kLongestShown)
        shown.insert(atom.stand_in = code.frame.bytes);
    }
    const std::string marked = with_pair_markers(text_, marked_);
    std::string text;
    size_t done = 0;
    int number = 0;
    for (Atom& atom : segment_.atoms_) {
      while (atom.stand_in.empty()) {
        if (std::string next = fmt::format("{{{}}}", number++); !shown.contains(next)) atom.stand_in = std::move(next);
      }
      const size_t at = marked.find(kAtomMarker, done);
      text.append(marked, done, at - done).append(atom.stand_in);
      done = at + kMarkerBytes;
    }
    segment_.text_ = tidied(text.append(marked, done));
    segment_.has_markers_ = !marked_.empty();
    segment_.own_ = text_;
    if (segment_.atoms_.empty() && marked_.empty()) return;
    segment_.bare_ = without_atoms(text_);
  }

  Segment& segment_;
  const std::vector<Code>& codes_;
  std::string text_;
  std::vector<std::string_view> words_;
  std::vector<size_t> offsets_;  ///< of each code, in the text
  std::vector<int64_t> partners_;
  size_t first_ = 0;  ///< the codes among the words
  size_t end_ = 0;
  bool uses_markers_ = false;
  std::vector<Range> marked_;
};

Segment::Segment(Passage source, const Glossary* glossary, bool uses_markers) : source_(std::move(source)) {
  if (!source_.codes.empty() || glossary != nullptr) Builder(*this, glossary, uses_markers);
}

void Segment::add_contrasts() {
  const std::vector<std::string_view> words = split_words(own_);
  for (Wanted& term : terms_) {
    if (probes_.size() == kMostProbes) return;
    std::string rest = own_;
    const char* first = words[term.span.first].data();
    rest.erase(static_cast<size_t>(first - own_.data()), static_cast<size_t>(words[term.span.end - 1].end() - first));
    rest = without_atoms(rest);
    if (!has_words(rest)) continue;
    term.contrast = static_cast<int>(probes_.size());
    probes_.push_back(std::move(rest));
  }
}

std::vector<Term> Segment::terms() const {
  std::vector<Term> terms;
  for (const Wanted& wanted : terms_) {
    Term term{wanted.span.text, wanted.target};
    if (std::ranges::count(terms, term) == 0) terms.push_back(std::move(term));
  }
  return terms;
}

bool Segment::is_complete(std::string_view written) const {
  const std::string unmarked = has_markers_ ? without_pair_markers(written).text : std::string(written);
  std::multiset<std::string_view> missing;
  for (const Atom& atom : atoms_) missing.insert(atom.stand_in);
  for (const std::string_view found : all_placeholders(unmarked)) missing.extract(found);
  return missing.empty();
}

}  // namespace octavo::content
