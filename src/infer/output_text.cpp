#include "infer/output_text.h"

#include <algorithm>

namespace octavo {
namespace {

constexpr int64_t kUsualCallTokens = 64;

}  // namespace

OutputText::OutputText(const Tokenizer& tokenizer, std::span<const int32_t> continued,
                       const std::vector<std::string>& stops, AnswerSyntax syntax)
    : tokenizer_(tokenizer), decoder_(tokenizer), stream_(stops), reader_(std::move(syntax)) {
  if (!stops.empty()) reader_.stop_streaming_calls();  // one could end a call halfway
  decoder_.skip(continued);
}

void OutputText::read(std::string_view text, bool is_last) {
  std::ranges::move(reader_.add(text, is_last), std::back_inserter(parts_));
}

std::string OutputText::add(Update& update) {
  parts_.clear();
  size_t taken = 0;
  while (taken < update.tokens.size() && !stopped()) {
    const int32_t id = update.tokens[taken++].id;
    if (update.finish == Finish::end_token && taken == update.tokens.size()) break;
    if (--tokens_left_ < kUsualCallTokens) reader_.stop_streaming_calls();
    const bool is_markup = std::ranges::count(reader_.syntax().markup_tokens, id) > 0;
    const bool was_reasoning = reader_.is_reasoning();
    read(stream_.add(is_markup ? tokenizer_.token_text(id) : decoder_.add({&id, 1})), false);
    if (was_reasoning || reader_.is_reasoning()) ++reasoning_tokens_;
  }
  update.tokens.resize(taken);
  if (update.finish != Finish::not_yet || stopped()) {
    if (!stopped()) read(stream_.add(decoder_.finish()), false);
    read(stream_.finish(), true);
  }
  std::string content;
  for (const AnswerPart& part : parts_) {
    if (part.kind == AnswerPart::Kind::content) content += part.text;
  }
  return content;
}

}  // namespace octavo
