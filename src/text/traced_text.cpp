#include "text/traced_text.h"

#include <algorithm>

namespace octavo {

std::span<const Insertion> overlapping(std::span<const Insertion> insertions, size_t begin, size_t end) {
  if (begin >= end) return {};
  return {std::ranges::upper_bound(insertions, begin, {}, &Insertion::end),
          std::ranges::lower_bound(insertions, end, {}, &Insertion::begin)};
}

TracedText::TracedText(std::string bytes, size_t source) : bytes_(std::move(bytes)) { note({0, size(), source}); }

TracedText TracedText::part(size_t begin, size_t end) const {
  TracedText result;
  result.append(*this, begin, end);
  return result;
}

TracedText TracedText::part(std::string_view inside) const {
  if (inside.empty()) return {};
  const auto begin = static_cast<size_t>(inside.data() - bytes_.data());
  return part(begin, begin + inside.size());
}

TracedText& TracedText::append(std::string_view own) {
  bytes_ += own;
  return *this;
}

TracedText& TracedText::append(const TracedText& other, size_t begin, size_t end) {
  end = std::min(end, other.size());
  const auto moved = [&](size_t offset) { return size() + std::clamp(offset, begin, end) - begin; };
  for (const Insertion& one : overlapping(other.insertions_, begin, end)) {
    note({moved(one.begin), moved(one.end), one.source});
  }
  bytes_.append(other.bytes_, begin, end - begin);
  return *this;
}

void TracedText::note(const Insertion& insertion) {
  if (insertion.begin == insertion.end) return;
  Insertion* last = insertions_.empty() ? nullptr : &insertions_.back();
  if (last != nullptr && last->end == insertion.begin && last->source == insertion.source) {
    last->end = insertion.end;
  } else {
    insertions_.push_back(insertion);
  }
}

}  // namespace octavo
