// Cuts a text's passages into sentences, and makes the requests for each.

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "translate/engine/language_choice.h"
#include "translate/engine/translator.h"
#include "translate/languages.h"
#include "translate/pieces.h"

namespace octavo {
namespace {

// An output may have so many tokens for each of its source's, and some more. A tokenizer can be that much worse at one
// language than at another.
constexpr int64_t kOutputPerSource = 6;
constexpr int64_t kSpareOutput = 64;
constexpr int64_t kSpareProbeOutput = 8;

/// Tokens. However short the rows of training were, a piece of this length is not divided for that.
constexpr int64_t kShortPiece = 16;

/// Many samples are the same as the best translation, or as each other.
constexpr int64_t kSamplesForAnAlternative = 3;

/// More would crowd out the sentence. The others are put into the output all the same.
constexpr size_t kMostPromptedTerms = 4;

std::vector<std::string_view> blocks_of(std::string_view text, Splitting splitting) {
  if (splitting == Splitting::none) return split_to_fit(text, text.size());
  return splitting == Splitting::paragraphs ? split_paragraphs(text) : split_lines(text);
}

/// What stands between the translations of two pieces, which are parts of one text.
std::string_view gap_between(std::string_view first, std::string_view second, const LanguagePair& pair) {
  const std::string_view gap(first.end(), second.begin());
  if (has_no_spaces(pair.to)) return !has_no_spaces(pair.from) && (gap == " " || gap == "  ") ? "" : gap;
  const bool was_unspaced = is_unspaced(last_character(first)) || is_unspaced(first_character(second));
  return (was_unspaced || has_no_spaces(pair.from)) && (gap.empty() || gap == "\u3000") ? " " : gap;
}

}  // namespace

class Translator::Planner {
 public:
  Planner(const Translator& translator, const TranslateOptions& options, LanguagePair pair, TranslationPlan& plan)
      : translator_(translator),
        options_(options),
        pair_(std::move(pair)),
        plan_(plan),
        guidance_{options.formality, options.context},
        frame_(translator.frame_of(pair_, guidance_)) {
    // A trained translator has seen no prompt longer than its rows, so it gets only the end of a long context.
    const int64_t room = translator.translation_.pairs.empty() ? 0 : translator.trained_length_ / 2;
    for (std::string& context = guidance_.context; room > 0 && frame_ > room && !context.empty();) {
      const size_t cut = character_start(context, context.size() / 4);
      context.erase(0, cut == 0 ? context.size() : cut);
      frame_ = translator.frame_of(pair_, guidance_);
    }
  }

  void add_unit(const content::Content::Unit& unit) {
    unit_ = &unit;
    last_ = std::string_view(unit.passage.text).substr(0, 0);
    next_code_ = 0;
    const bool in_sentences = unit.splitting == Splitting::sentences || unit.splitting == Splitting::paragraphs;
    for (const std::string_view block : blocks_of(unit.passage.text, unit.splitting)) {
      if (remember_whole(block)) continue;
      for (const std::string_view piece : in_sentences ? split_sentences(block, pair_.from) : std::vector{block}) {
        const size_t earlier = plan_.sentences.size();
        add(piece);
        plan_.divided += plan_.sentences.size() > earlier + 1 ? 1 : 0;
      }
    }
    plan_.ends.push_back(passage_of({last_.end(), std::string_view(unit.passage.text).end()}, next_code_));
  }

 private:
  static size_t count_codes(std::string_view text) {
    size_t count = 0;
    for (size_t at = content::find_marker(text); at < text.size();
         at = content::find_marker(text, at + content::kMarkerBytes))
      ++count;
    return count;
  }

  content::Passage passage_of(std::string_view text, size_t first_code) const {
    const auto first = unit_->passage.codes.begin() + static_cast<int64_t>(first_code);
    return {std::string(text),
            {first, first + static_cast<int64_t>(unit_->passage.codes.empty() ? 0 : count_codes(text))}};
  }

  /// Of a piece after the last.
  content::Passage source_of(std::string_view piece) const {
    content::Passage source = passage_of(piece, next_code_ + count_codes({last_.end(), piece.begin()}));
    if (unit_->splitting != Splitting::paragraphs) return source;
    // Joining the lines would trim a code that stands for a space.
    const bool has_spaces = std::ranges::count(source.codes, content::Code::Kind::space, &content::Code::kind) > 0;
    source.text = has_spaces ? replace_all(replace_all(source.text, "\r", ""), "\n", " ") : on_one_line(source.text);
    return source;
  }

  TranslationPlan::Sentence& add_sentence(std::string_view piece, content::Segment segment) {
    const std::string_view gap =
        last_.empty() ? std::string_view(last_.end(), piece.begin()) : gap_between(last_, piece, pair_);
    content::Passage before = passage_of(gap, next_code_);
    next_code_ += before.codes.size() + segment.source().codes.size();
    last_ = piece;
    return plan_.sentences.emplace_back(
        TranslationPlan::Sentence{plan_.ends.size(), std::move(before), std::move(segment),
                                  unit_->splitting == Splitting::none && piece.find('\n') != std::string_view::npos,
                                  plan_.pieces.size(), plan_.pieces.size()});
  }

  /// A match with all its codes is taken as it is.
  bool remember_whole(std::string_view piece) {
    if (translator_.memory_.empty()) return false;
    content::Passage source = source_of(piece);
    std::optional<content::Passage> target = translator_.memory_.find_whole(pair_, plan_.content.as_written(source));
    if (!target) return false;
    add_sentence(piece, {std::move(source), nullptr}).verbatim = std::move(target);
    return true;
  }

  /// A document says much twice. Such a sentence gets the pieces of the first, and the result is true.
  bool share_pieces(TranslationPlan::Sentence& sentence, const std::vector<int32_t>& prompt) {
    if (!plan_.content.is_document) return false;
    const auto [first, is_new] =
        first_with_.try_emplace({prompt, sentence.segment.probes()}, plan_.sentences.size() - 1);
    if (is_new) return false;
    sentence.first_piece = plan_.sentences[first->second].first_piece;
    sentence.end_piece = plan_.sentences[first->second].end_piece;
    return true;
  }

  /// In tokens. It leaves the larger share of the context, and half of a row of training, to the translation.
  int64_t longest_source() const {
    const int64_t longest = translator_.limits_.room_after(frame_, options_.beams) * 2 / 5;
    if (translator_.trained_length_ == 0) return longest;
    return std::min(longest, std::max(kShortPiece, (translator_.trained_length_ - frame_) / 2));
  }

  std::vector<int32_t> prompt_for(std::string_view text, std::vector<content::Term> terms = {}) const {
    if (terms.empty() || !translator_.follows(kTermsCue, pair_))
      return translator_.prompts_.prompt(pair_, text, guidance_);
    terms.resize(std::min(terms.size(), kMostPromptedTerms));
    return translator_.prompts_.prompt(pair_, text, {guidance_.formality, guidance_.context, std::move(terms)});
  }
  int64_t source_tokens(const std::vector<int32_t>& prompt) const {
    return std::max<int64_t>(1, std::ssize(prompt) - frame_);
  }

  Request request_for(std::vector<int32_t> prompt, int64_t beams, int64_t spare) const {
    const int64_t tokens = source_tokens(prompt);
    const int64_t room = translator_.limits_.room_after(std::ssize(prompt), beams);
    if (room < tokens) {
      reject(
          "the context or the cache leaves no room for a translation after its prompt; enlarge it, or use fewer beams");
    }
    return {.prompt = std::move(prompt),
            .max_tokens = std::min(room, kOutputPerSource * tokens + spare),
            .end_tokens = translator_.end_tokens_,
            .beams = beams,
            .length_penalty = options_.length_penalty};
  }

  void add(std::string_view piece) {
    if (remember_whole(piece) || !content::has_words(piece)) return;  // a model would only invent words for it
    content::Passage source = source_of(piece);
    const std::string* remembered = translator_.memory_.empty()
                                        ? nullptr
                                        : translator_.memory_.find(pair_, content::Segment(source, nullptr).text());
    const bool uses_markers = remembered == nullptr && !source.codes.empty() && translator_.follows(kTagsCue, pair_);
    content::Segment segment(std::move(source), options_.glossary.get(), uses_markers);
    if (!translator_.follows(kTermsCue, pair_)) segment.add_contrasts();
    std::vector<int32_t> prompt = prompt_for(segment.text(), segment.terms());
    if (const int64_t longest = longest_source(); longest > 0 && source_tokens(prompt) > longest) {
      const std::vector<std::string_view> parts =
          split_to_fit(piece, std::ssize(piece) * longest / source_tokens(prompt));
      if (parts.size() > 1) {
        for (const std::string_view part : parts) add(part);
        return;
      }
    }
    TranslationPlan::Sentence& sentence = add_sentence(piece, std::move(segment));
    if (remembered != nullptr) {
      sentence.remembered = *remembered;
    } else if (share_pieces(sentence, prompt)) {
      return;
    } else {
      const std::string& bare = sentence.segment.text_without_atoms();
      plan_.pieces.push_back({request_for(std::move(prompt), options_.beams, kSpareOutput), plan_.sentences.size() - 1,
                              bare.empty() ? std::vector<int32_t>() : prompt_for(bare, sentence.segment.terms())});
    }
    for (const std::string& probe : sentence.segment.probes())
      plan_.pieces.push_back({request_for(prompt_for(probe), 1, kSpareProbeOutput)});
    for (int64_t sample = 0; remembered == nullptr && sample < kSamplesForAnAlternative * options_.alternatives;
         ++sample) {
      Request request = request_for(plan_.pieces[sentence.first_piece].request.prompt, 1, kSpareOutput);
      request.sampling.temperature = 1;
      request.sampling.min_p = 0.05F;
      request.sampling.seed = sample;
      plan_.pieces.push_back({std::move(request)});
    }
    sentence.end_piece = plan_.pieces.size();
  }

  const Translator& translator_;
  const TranslateOptions& options_;
  LanguagePair pair_;
  TranslationPlan& plan_;
  Guidance guidance_;
  int64_t frame_;
  std::map<std::pair<std::vector<int32_t>, std::vector<std::string>>, size_t> first_with_;  ///< a prompt and probes

  const content::Content::Unit* unit_ = nullptr;
  std::string_view last_;  ///< the last piece of the unit that became a sentence
  size_t next_code_ = 0;   ///< after that
};

TranslationPlan Translator::plan(std::string_view text, const TranslateOptions& options) const {
  if (const std::optional<size_t> fault = find_invalid_utf8(text)) {
    reject("the text to translate is not valid UTF-8 at byte {}; convert it from its encoding", *fault);
  }
  return plan(content::read_text(text, options.tags, options.splitting), options);
}

TranslationPlan Translator::plan(content::Content content, const TranslateOptions& options) const {
  DetectedLanguages languages = options.pair.from.empty() ? detect_languages(translation_, options.pair.to, content)
                                                          : DetectedLanguages{options.pair};
  TranslationPlan plan{.content = std::move(content),
                       .from = languages.pair.from,
                       .alternatives = options.alternatives,
                       .retries = options.retries,
                       .preserves_formatting = options.preserves_formatting,
                       .lists_sentences = options.lists_sentences};
  if (languages.is_translated) {
    for (const content::Content::Unit& unit : plan.content.units()) plan.ends.push_back(unit.passage);
    return plan;
  }
  Planner planner(*this, options, std::move(languages.pair), plan);
  for (const content::Content::Unit& unit : plan.content.units()) planner.add_unit(unit);
  return plan;
}

}  // namespace octavo
