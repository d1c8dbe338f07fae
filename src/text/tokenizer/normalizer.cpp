#include "text/tokenizer/normalizer.h"

#include "text/nfc.h"

namespace octavo {
namespace {

std::string mark_spaces(std::string_view text) {
  std::string marked;
  marked.reserve(text.size() + text.size() / 2);
  for (size_t space = text.find(' '); space != std::string_view::npos; space = text.find(' ')) {
    marked.append(text.substr(0, space)).append(kSpaceMark);
    text.remove_prefix(space + 1);
  }
  marked += text;
  return marked;
}

}  // namespace

std::string replace_marks(std::string_view text, std::string_view replacement) {
  std::string result;
  for (size_t mark = text.find(kSpaceMark); mark != std::string_view::npos; mark = text.find(kSpaceMark)) {
    result.append(text.substr(0, mark)).append(replacement);
    text.remove_prefix(mark + kSpaceMark.size());
  }
  return result.append(text);
}

std::string_view Normalizer::apply(std::string_view text, TextPlace place, std::string& storage) const {
  if (text.empty() || !changes_text()) return text;
  storage = nfc ? to_nfc(text) : std::string(text);
  if (marks_spaces) storage = mark_spaces(storage);
  const bool prepends = (prepend == Prepend::always && place != TextPlace::after_cut) ||
                        (prepend == Prepend::first && place == TextPlace::start);
  if (prepends && (doubles_mark || !storage.starts_with(kSpaceMark))) storage.insert(0, kSpaceMark);
  return storage;
}

}  // namespace octavo
