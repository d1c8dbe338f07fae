#include "infer/output_text.h"

namespace octavo {

OutputText::OutputText(const Tokenizer& tokenizer, std::span<const int32_t> continued, std::vector<std::string> stops)
    : decoder_(tokenizer), stream_(std::move(stops)) {
  decoder_.skip(continued);
}

std::string OutputText::add(Update& update) {
  std::string text;
  size_t taken = 0;
  while (taken < update.tokens.size() && !stopped()) {
    const int32_t id = update.tokens[taken++].id;
    const bool ends = update.finish == Finish::end_token && taken == update.tokens.size();
    if (!ends) text += stream_.add(decoder_.add({&id, 1}));
  }
  update.tokens.resize(taken);
  if (update.finish == Finish::not_yet) return text;
  if (!stopped()) text += stream_.add(decoder_.finish());
  return text += stream_.finish();
}

}  // namespace octavo
