#include "translate/engine/translator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "text/chat/completion.h"
#include "text/utf8.h"
#include "translate/pieces.h"

namespace octavo {
namespace {

constexpr int64_t kLeastRetryBeams = 4;
constexpr float kRetryRepetitionPenalty = 1.3F;

using Outcome = TranslationPiece::Outcome;

/// A wider search. No token is forced or forbidden, since that would pass off any output as a translation.
void make_safer(Request& request, Outcome failure, const RequestLimits& limits) {
  int64_t beams = std::min({std::max(kLeastRetryBeams, 2 * request.beams), kMostBeams, limits.sequences});
  while (beams > request.beams && limits.room_after(std::ssize(request.prompt), beams) < request.max_tokens) --beams;
  request.beams = beams;
  // Each token of a loop is likely, so a loop wins on the mean and loses on the sum. An empty output does the reverse.
  request.length_penalty = failure == Outcome::unended ? 0 : std::max(request.length_penalty, 1.0);
  if (beams == 1) request.sampling.repetition_penalty = kRetryRepetitionPenalty;
}

/// As text that any reader takes for the lines that it has.
std::string without_controls(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto plain = static_cast<size_t>(std::ranges::find_if_not(text, is_printable_ascii) - text.begin());
    result += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const char32_t character = take_character(text);
    const bool is_control = character == 0 || (is_line_break(character) && !is_white_space(character));
    append_utf8(is_control ? U' ' : character, result);
  }
  return result;
}

}  // namespace

Translator::Translator(const ModelFolder& folder, const RequestLimits& limits)
    : Translator(folder, limits, folder.tokenizer(), trained_translation(folder)) {}

Translator::Translator(const ModelFolder& folder, const RequestLimits& limits, Tokenizer tokenizer,
                       Translation translation, TranslationMemory memory)
    : tokenizer_(std::move(tokenizer)),
      translation_(std::move(translation)),
      prompts_(tokenizer_, translation_),
      memory_(std::move(memory)),
      limits_(limits),
      trained_length_(folder.config().trained_length),
      runs_on_(translation_.pairs.empty() && !translation_.chat),
      end_tokens_(folder.config().end_tokens) {
  const auto add_end = [&](int32_t id) {
    if (std::ranges::find(end_tokens_, id) == end_tokens_.end()) end_tokens_.push_back(id);
  };
  add_end(required_end_token(tokenizer_));
  add_end(prompts_.end_token());
  const std::vector<int32_t> line_break = tokenizer_.encode("\n");
  if (runs_on_ && !line_break.empty() && tokenizer_.token_text(line_break.back()) == "\n") add_end(line_break.back());
  for (const LanguagePair& pair : translation_.pairs) frames_.push_back(frame_of(pair, {}));
}

int64_t Translator::frame_of(const LanguagePair& pair, const Guidance& guidance) const {
  const auto index = static_cast<size_t>(std::ranges::find(translation_.pairs, pair) - translation_.pairs.begin());
  return index < frames_.size() && guidance.cues() == 0 ? frames_[index]
                                                        : std::ssize(prompts_.prompt(pair, "", guidance));
}

void Translator::check(const TranslateOptions& options) const {
  require_within("alternatives", static_cast<double>(options.alternatives), 0, kMostTranslationAlternatives);
  if (find_invalid_utf8(options.context)) reject("the context is not valid UTF-8; convert it from its encoding");
  const Cues refused = Guidance{options.formality, options.context}.cues() & ~prompts_.cues_for(options.pair);
  if (refused == 0) return;
  reject(
      "this model cannot follow a {0} into {1}; leave it out, train on rows with a field `{0}`, or translate with an "
      "instruct model",
      kCueNames[std::countr_zero(refused)], translation_.name_of(options.pair.to));
}

std::pair<std::string, Outcome> Translator::read_output(std::span<const int32_t> ids, Finish finish,
                                                        bool keeps_line_breaks) const {
  if (finish == Finish::not_finite) return {"", Outcome::not_finite};
  if (finish == Finish::end_token) ids = ids.first(ids.size() - 1);
  const std::string decoded = without_controls(replace_invalid_utf8(tokenizer_.decode(ids)));
  std::string_view text = trim(decoded);
  const bool has_ended = runs_on_ && !keeps_line_breaks && text.find('\n') != std::string_view::npos;
  if (has_ended) text = text.substr(0, text.find('\n'));
  if (text.empty()) return {"", Outcome::omitted};
  return {keeps_line_breaks ? std::string(text) : on_one_line(text),
          finish == Finish::length && !has_ended ? Outcome::unended : Outcome::whole};
}

bool Translator::absorb(TranslationPlan& plan, size_t index, const Update& update) const {
  TranslationPiece& piece = plan.pieces.at(index);
  for (const Token& token : update.tokens) {
    piece.ids.push_back(token.id);
    piece.log_probability += token.log_probability;
  }
  if (update.finish == Finish::not_yet) return false;
  const TranslationPlan::Sentence* sentence = piece.sentence ? &plan.sentences[*piece.sentence] : nullptr;
  const double mean =
      std::exchange(piece.log_probability, 0) / static_cast<double>(std::max<size_t>(piece.ids.size(), 1));
  auto [text, outcome] =
      read_output(std::exchange(piece.ids, {}), update.finish, sentence != nullptr && sentence->keeps_line_breaks);
  if (!piece.is_retried || outcome == Outcome::whole) {
    piece.text = std::move(text);
    piece.confidence = std::exp(mean);
    piece.outcome = outcome;
  }
  if (sentence == nullptr || !plan.retries || piece.is_retried || outcome == Outcome::not_finite) return false;
  // A model that does not copy a stand-in has most likely made words of it.
  if (!piece.prompt_without_atoms.empty() &&
      (outcome != Outcome::whole || !sentence->segment.is_complete(piece.text))) {
    piece.request.prompt = std::exchange(piece.prompt_without_atoms, {});
    piece.request.max_tokens =
        std::min(piece.request.max_tokens, limits_.room_after(std::ssize(piece.request.prompt), piece.request.beams));
    return true;
  }
  if (outcome == Outcome::whole) return false;
  make_safer(piece.request, outcome, limits_);
  piece.is_retried = true;
  return true;
}

std::string list_numbers(std::span<const int64_t> numbers) {
  constexpr size_t kMostListed = 100;
  std::string text;
  for (const int64_t number : numbers.first(std::min(numbers.size(), kMostListed))) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
  }
  return numbers.size() > kMostListed ? fmt::format("{} and {} more", text, format_count(numbers.size() - kMostListed))
                                      : text;
}

const Translation& trained_translation(const ModelFolder& folder) {
  const std::optional<Translation>& own = folder.config().translation;
  if (own && !own->pairs.empty()) return *own;
  reject("{} is not trained to translate; train it on parallel text, with `octavo train --source F --target F`",
         folder.path().string());
}

}  // namespace octavo
