#include <algorithm>

#include "core/error.h"
#include "data/input.h"
#include "data/reservoir_sampler.h"

namespace octavo {
namespace {

struct TextOf {
  const Translation& translation;

  std::string operator()(const IdsRow& /*row*/) const {
    reject("rows of input_ids need the tokenizer that made them; name it with --tokenizer");
  }
  std::string operator()(const TextRow& row) const { return row.text; }
  std::string operator()(const CompletionRow& row) const { return row.prompt + row.completion; }
  std::string operator()(const ChatRow& row) const {
    std::string text;
    for (const Message& message : row.chat.messages) text += message.role + ":\n" + message.content + '\n';
    return text;
  }
  std::string operator()(const TranslationRow& row) const {
    const Translation::Filled filled = translation.fill({row.from, row.to}, row.source);
    return row.guidance.text() + filled.text.bytes() + filled.lead + row.target;
  }
  std::string operator()(const PreferenceRow& row) const {
    return std::visit(*this, row.chosen) + std::visit(*this, row.rejected);
  }
  std::string operator()(const PromptRow& row) const {
    const auto* chat = std::get_if<Chat>(&row.prompt);
    std::string text = chat != nullptr ? (*this)(ChatRow{*chat}) : std::get<std::string>(row.prompt);
    for (const std::string& reference : row.references) text += reference;
    return text;
  }
};

}  // namespace

std::vector<std::string> sample_text(std::span<const Input> inputs, const Translation& translation, int64_t max_bytes) {
  const auto part_of = [](const Input& input) {
    return input.weight.value_or(static_cast<double>(input.corpus().bytes() + 1));
  };
  double whole = 0;
  for (const Input& input : inputs) whole += part_of(input);
  std::vector<std::string> texts;
  for (const Input& input : inputs) {
    const auto room = static_cast<int64_t>(part_of(input) / whole * static_cast<double>(max_bytes));
    if (input.has_examples()) {
      ReservoirSampler sampler(room);
      read_rows(input, [&](const DataRow& row, const RowReader& /*reader*/) {
        sampler.offer(std::visit(TextOf{translation}, row));
      });
      sampler.finish(texts);
    } else {
      std::ranges::move(input.corpus().sample(room), std::back_inserter(texts));
    }
  }
  return texts;
}

}  // namespace octavo
