#include "infer/text_stream.h"

#include <algorithm>

#include "text/utf8.h"

namespace octavo {
namespace {

/// Where a last character starts that more bytes could still complete, or the size if there is none.
size_t unfinished_character(std::string_view bytes) {
  for (size_t back = 1; back <= std::min<size_t>(3, bytes.size()); ++back) {
    const auto byte = static_cast<unsigned char>(bytes[bytes.size() - back]);
    if (byte < 0x80) break;
    if (byte < 0xc0) continue;
    const size_t length = 2U + (byte >= 0xe0 ? 1 : 0) + (byte >= 0xf0 ? 1 : 0);
    return length > back ? bytes.size() - back : bytes.size();
  }
  return bytes.size();
}

/// Where the longest ending of `text` starts that `stop` begins with.
size_t unfinished_match(std::string_view text, std::string_view stop) {
  size_t start = text.size() - std::min(text.size(), stop.size());
  while (!stop.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

std::string TextStream::add(std::string_view bytes) {
  held_ += bytes;
  size_t match = std::string::npos;
  size_t settled = unfinished_character(held_);
  for (const std::string& stop : stops_) {
    match = std::min(match, held_.find(stop));
    settled = std::min(settled, unfinished_match(held_, stop));
  }
  if (match == std::string::npos) return release(settled);
  stopped_ = true;
  held_.resize(match);
  return finish();
}

std::string TextStream::finish() { return release(held_.size()); }

std::string TextStream::release(size_t count) {
  std::string text = replace_invalid_utf8(std::string_view(held_).substr(0, count));
  held_.erase(0, count);
  return text;
}

}  // namespace octavo
