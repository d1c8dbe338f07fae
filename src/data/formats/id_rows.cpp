#include "data/formats/id_rows.h"

#include <charconv>

#include "data/formats/chat_rows.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

constexpr int32_t kIgnored = -100;

std::vector<int32_t> numbers_in(Value& field) {
  unpack_json(field, '[');
  if (field.kind != Value::Kind::list)
    reject_row("the field {} is {}; make it a list of whole numbers", quote(field.name), field.describe());
  std::vector<int32_t> numbers(field.items.size());
  for (size_t index = 0; index < numbers.size(); ++index) {
    const Value& item = field.items[index];
    std::string_view text = item.text == "true" ? "1" : item.text == "false" ? "0" : std::string_view(item.text);
    if (text.ends_with(".0")) text.remove_suffix(2);  // as pandas writes a column that once had a gap
    const auto [end, fault] = std::from_chars(text.begin(), text.end(), numbers[index]);
    if (item.kind != Value::Kind::literal || fault != std::errc() || end != text.end()) {
      reject_row("item {} of the field {} is no whole number of 32 bits; give each row one flat list", index + 1,
                 quote(field.name));
    }
  }
  return numbers;
}

/// Empty if the row has none.
std::vector<int32_t> numbers_beside(Value* field, size_t count) {
  if (field == nullptr || field->is_blank()) return {};
  std::vector<int32_t> numbers = numbers_in(*field);
  if (numbers.size() != count) {
    reject_row("the field {} has {} items for {} ids; give it one for each, with prompt and answer in one list",
               quote(field->name), numbers.size(), count);
  }
  return numbers;
}

}  // namespace

IdsRow read_ids(const RowFields& fields) {
  const std::vector<int32_t> ids = numbers_in(*fields[Field::input_ids]);
  const std::vector<int32_t> labels = numbers_beside(fields[Field::labels], ids.size());
  const std::vector<int32_t> mask = numbers_beside(fields[Field::attention_mask], ids.size());
  const std::vector<int32_t> completion = numbers_beside(fields[Field::completion_mask], ids.size());
  const std::vector<int32_t> assistant = numbers_beside(fields[Field::assistant_masks], ids.size());
  MarkedIds tokens;
  for (size_t index = 0; index < ids.size(); ++index) {
    const auto is_in = [&](const std::vector<int32_t>& own) { return own.empty() || own[index] != 0; };
    if (!is_in(mask)) continue;
    const bool is_trained = (labels.empty() || labels[index] != kIgnored) && is_in(completion) && is_in(assistant);
    if (is_trained && !labels.empty() && labels[index] != ids[index]) {
      reject_row("label {} is {}, and its id {}; make each label its own id or -100, and do not shift them", index + 1,
                 labels[index], ids[index]);
    }
    tokens.ids.push_back(ids[index]);
    tokens.is_answer.push_back(is_trained);
  }
  while (!tokens.ids.empty() && !tokens.is_answer.back()) {  // padding, or else of no use
    tokens.ids.pop_back();
    tokens.is_answer.pop_back();
  }
  if (tokens.ids.empty() && !ids.empty()) reject_row("its labels and masks leave nothing to train on; remove the row");
  return {std::move(tokens)};
}

}  // namespace octavo
