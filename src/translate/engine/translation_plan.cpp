#include "translate/engine/translation_plan.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/formats/names.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "translate/content/words.h"
#include "translate/pieces.h"

namespace octavo {
namespace {

using content::Passage;

std::string_view without_added_stop(std::string_view source, std::string_view output) {
  const bool is_open = !is_stop(last_character(source)) && !is_one_of(last_character(source), kClosers);
  const bool has_stop = is_one_of(last_character(output), U".。") && !output.ends_with("..");
  return is_open && has_stop ? output.substr(0, character_start(output, output.size() - 1)) : output;
}

std::string with_first_case_of(std::string_view source, std::string_view output) {
  const std::string lowered = content::with_first_case(source, false);
  if (lowered == content::with_first_case(source, true)) return std::string(output);
  return content::with_first_case(output, lowered != source);
}

/// The best first, and then the distinct alternatives, the likeliest first.
std::vector<Passage> translations_of(const TranslationPlan& plan, const TranslationPlan::Sentence& sentence) {
  const content::Segment& segment = sentence.segment;
  if (sentence.verbatim) return {*sentence.verbatim};
  std::vector<Passage> all;
  size_t piece = sentence.first_piece + (sentence.remembered ? 0 : 1);
  std::vector<std::string> probes(segment.probes().size());
  for (std::string& probe : probes) probe = plan.pieces[piece++].text;
  const auto restored = [&](std::string_view output) {
    if (plan.preserves_formatting || plan.content.is_document) output = without_added_stop(segment.text(), output);
    return plan.preserves_formatting ? segment.restore(with_first_case_of(segment.text(), output), probes)
                                     : segment.restore(output, probes);
  };
  all.push_back(restored(sentence.remembered ? *sentence.remembered : plan.pieces[sentence.first_piece].text));

  std::vector<const TranslationPiece*> samples;
  for (; piece < sentence.end_piece; ++piece) samples.push_back(&plan.pieces[piece]);
  std::ranges::stable_sort(samples, std::greater(), &TranslationPiece::confidence);
  for (const TranslationPiece* sample : samples) {
    if (sample->outcome != TranslationPiece::Outcome::whole || std::ssize(all) > plan.alternatives) continue;
    if (Passage other = restored(sample->text); std::ranges::count(all, other) == 0) all.push_back(std::move(other));
  }
  return all;
}

void count_outcome(const TranslationPlan& plan, const TranslationPiece& piece, Translated& result) {
  using enum TranslationPiece::Outcome;
  if (piece.outcome == not_finite)
    fail("the model's output is not finite; its weights are damaged, or its training diverged");
  if (!piece.sentence) return;
  result.unended += piece.outcome == unended ? 1 : 0;
  result.omitted += piece.outcome == omitted ? 1 : 0;
  if (piece.outcome != whole) result.failed_sources.push_back(plan.sentences[*piece.sentence].segment.source().plain());
  result.retried += piece.is_retried ? 1 : 0;
}

}  // namespace

std::string Translated::why_failed() const {
  std::string loop = unended > 0 ? "the translation reached its length limit without ending" : "";
  if (omitted == 0) return loop;
  return fmt::format("{}{}the model wrote nothing for {}", loop, loop.empty() ? "" : ", and ",
                     format_count(omitted, "sentence"));
}

std::string Translated::list_failed() const {
  constexpr size_t kMostListed = 5;
  std::string list;
  for (const std::string& source : std::span(failed_sources).first(std::min(failed_sources.size(), kMostListed)))
    list += (list.empty() ? "" : ", ") + quote(source);
  return failed_sources.size() > kMostListed
             ? fmt::format("{} and {} more", list, format_count(failed_sources.size() - kMostListed))
             : list;
}

Translated TranslationPlan::assemble() const {
  Translated result{.divided = divided, .from = from};
  for (const TranslationPiece& piece : pieces) count_outcome(*this, piece, result);
  std::vector<std::vector<Passage>> versions;
  versions.reserve(sentences.size());
  size_t most = 1;
  for (const Sentence& sentence : sentences) {
    const std::vector<Passage>& own = versions.emplace_back(translations_of(*this, sentence));
    most = std::max(most, own.size());
    if (!lists_sentences) continue;
    const bool is_remembered = sentence.remembered || sentence.verbatim;
    TranslatedSentence& listed = result.sentences.emplace_back(
        TranslatedSentence{sentence.segment.source().plain(), own.front().plain(),
                           is_remembered ? 1 : pieces[sentence.first_piece].confidence, is_remembered});
    for (const Passage& other : std::span(own).subspan(1)) listed.alternatives.push_back(other.plain());
  }
  for (size_t version = 0; version < most; ++version) {
    std::vector<Passage> units(ends.size());
    for (size_t index = 0; index < sentences.size(); ++index) {
      units[sentences[index].unit].append(sentences[index].before);
      units[sentences[index].unit].append(versions[index][version < versions[index].size() ? version : 0]);
    }
    for (size_t unit = 0; unit < ends.size(); ++unit) units[unit].append(ends[unit]);
    (version == 0 ? result.text : result.alternatives.emplace_back()) = content.write(units);
  }
  return result;
}

}  // namespace octavo
