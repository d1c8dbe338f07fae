#include "translate/engine/translator.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "text/chat/completion.h"
#include "text/nfc.h"
#include "text/utf8.h"
#include "translate/languages.h"
#include "translate/pieces.h"

namespace octavo {
namespace {

// An output may have so many tokens for each of its source's, and some more. A tokenizer can be that much worse at one
// language than at another.
constexpr int64_t kOutputPerSource = 6;
constexpr int64_t kSpareOutput = 64;

/// Tokens. However short the rows of training were, a piece of this length is not divided for that.
constexpr int64_t kShortPiece = 16;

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

std::vector<std::string_view> pieces_of(std::string_view text, const TranslateOptions& options) {
  if (options.splitting == Splitting::lines) return split_lines(text);
  if (options.splitting == Splitting::none) return split_to_fit(text, text.size());
  std::vector<std::string_view> pieces;
  for (const std::string_view block :
       options.splitting == Splitting::sentences ? split_lines(text) : split_paragraphs(text)) {
    std::ranges::copy(split_sentences(block, options.pair.from), std::back_inserter(pieces));
  }
  return pieces;
}

/// Such as a zero-width space, or DOS's end of a file. A model would only invent a translation for it.
bool is_invisible(std::string_view piece) {
  while (!piece.empty()) {
    const char32_t character = take_character(piece);
    if (character > U' ' && (character < U'\u200b' || character > U'\u200f')) return false;
  }
  return true;
}

/// What stands between the translations of two pieces, which are parts of one text.
std::string_view gap_between(std::string_view first, std::string_view second, const LanguagePair& pair) {
  const std::string_view gap(first.end(), second.begin());
  if (has_no_spaces(pair.to)) return !has_no_spaces(pair.from) && (gap == " " || gap == "  ") ? "" : gap;
  const bool was_unspaced = is_unspaced(last_character(first)) || is_unspaced(first_character(second));
  return (was_unspaced || has_no_spaces(pair.from)) && (gap.empty() || gap == "\u3000") ? " " : gap;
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

std::string Translated::why_failed() const {
  std::string loop = unended > 0 ? "the translation reached its length limit without ending" : "";
  if (omitted == 0) return loop;
  return fmt::format("{}{}the model wrote nothing for {}", loop, loop.empty() ? "" : ", and ",
                     format_count(omitted, "sentence"));
}

struct Translator::Planner {
  const Translator& translator;
  const TranslateOptions& options;
  int64_t frame = translator.frame_of(options.pair);
  TranslationPlan plan;
  std::vector<std::string_view> sources;

  /// In tokens. It leaves the larger share of the context, and half of a row of training, to the translation.
  int64_t longest_source() const {
    const int64_t longest = translator.limits_.room_after(frame, options.beams) * 2 / 5;
    if (translator.trained_length_ == 0) return longest;
    return std::min(longest, std::max(kShortPiece, (translator.trained_length_ - frame) / 2));
  }

  void add(std::string_view source) {
    const bool unwraps = options.splitting == Splitting::paragraphs;
    std::vector<int32_t> prompt = translator.prompts_.prompt(options.pair, unwraps ? on_one_line(source) : source);
    const int64_t tokens = std::max<int64_t>(1, std::ssize(prompt) - frame);
    if (const int64_t longest = longest_source(); longest > 0 && tokens > longest) {
      const std::vector<std::string_view> parts = split_to_fit(source, std::ssize(source) * longest / tokens);
      if (parts.size() > 1) {
        for (const std::string_view part : parts) add(part);
        return;
      }
    }
    const int64_t room = translator.limits_.room_after(std::ssize(prompt), options.beams);
    if (room < tokens) {
      reject(
          "the context or the cache leaves no room for a translation after its prompt; enlarge it, or use fewer beams");
    }
    sources.push_back(source);
    plan.pieces.emplace_back().request = {.prompt = std::move(prompt),
                                          .max_tokens = std::min(room, kOutputPerSource * tokens + kSpareOutput),
                                          .end_tokens = translator.end_tokens_,
                                          .beams = options.beams,
                                          .length_penalty = options.length_penalty};
  }
};

Translator::Translator(const ModelFolder& folder, const RequestLimits& limits)
    : Translator(folder, limits, folder.tokenizer(), trained_translation(folder)) {}

Translator::Translator(const ModelFolder& folder, const RequestLimits& limits, Tokenizer tokenizer,
                       Translation translation)
    : tokenizer_(std::move(tokenizer)),
      translation_(std::move(translation)),
      prompts_(tokenizer_, translation_),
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
  for (const LanguagePair& pair : translation_.pairs) frames_.push_back(frame_of(pair));
}

int64_t Translator::frame_of(const LanguagePair& pair) const {
  const auto index = static_cast<size_t>(std::ranges::find(translation_.pairs, pair) - translation_.pairs.begin());
  return index < frames_.size() ? frames_[index] : std::ssize(prompts_.prompt(pair, ""));
}

TranslationPlan Translator::plan(std::string_view text, const TranslateOptions& options) const {
  if (const std::optional<size_t> fault = find_invalid_utf8(text)) {
    reject("the text to translate is not valid UTF-8 at byte {}; convert it from its encoding", *fault);
  }
  const std::string composed =
      to_nfc(without_byte_order_marks(text));  // a model knows a letter and its accent as one character
  text = composed;
  Planner planner{*this, options};
  TranslationPlan& plan = planner.plan;
  const std::vector<std::string_view>& sources = planner.sources;
  for (const std::string_view piece : pieces_of(text, options)) {
    if (is_invisible(piece)) continue;
    const size_t earlier = sources.size();
    planner.add(piece);
    plan.divided += sources.size() > earlier + 1 ? 1 : 0;
  }
  plan.gaps.emplace_back(text.begin(), sources.empty() ? text.end() : sources.front().begin());
  for (size_t index = 1; index < sources.size(); ++index) {
    plan.gaps.emplace_back(gap_between(sources[index - 1], sources[index], options.pair));
  }
  if (!sources.empty()) plan.gaps.emplace_back(sources.back().end(), text.end());
  plan.retries = options.retries;
  plan.keeps_line_breaks = options.splitting == Splitting::none && trim(text).find('\n') != std::string_view::npos;
  return std::move(plan);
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
  for (const Token& token : update.tokens) piece.ids.push_back(token.id);
  if (update.finish == Finish::not_yet) return false;
  auto [text, outcome] = read_output(std::exchange(piece.ids, {}), update.finish, plan.keeps_line_breaks);
  if (!piece.is_retried || outcome == Outcome::whole) {
    piece.text = std::move(text);
    piece.outcome = outcome;
  }
  if (!plan.retries || piece.is_retried || (outcome != Outcome::unended && outcome != Outcome::omitted)) return false;
  make_safer(piece.request, outcome, limits_);
  piece.is_retried = true;
  return true;
}

Translated Translator::assemble(const TranslationPlan& plan) {
  Translated result{.text = plan.gaps.front(), .divided = plan.divided};
  for (size_t index = 0; index < plan.pieces.size(); ++index) {
    const TranslationPiece& piece = plan.pieces[index];
    if (piece.outcome == Outcome::not_finite) {
      fail("the model's output is not finite; its weights are damaged, or its training diverged");
    }
    result.unended += piece.outcome == Outcome::unended ? 1 : 0;
    result.omitted += piece.outcome == Outcome::omitted ? 1 : 0;
    result.retried += piece.is_retried ? 1 : 0;
    result.text += piece.text + plan.gaps[index + 1];
  }
  return result;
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
