#include "data/formats/record.h"

#include "core/log.h"
#include "data/formats/names.h"

namespace octavo {

void reject_long_row() { reject_row("the row is longer than {} MiB; split it", kMaxRowBytes >> 20); }

void check_row_text(std::string_view text) {
  if (text.size() > kMaxRowBytes) reject_long_row();
  if (text.find('\0') != std::string_view::npos) {
    reject_row("invalid UTF-8 or a NUL byte; name the file's encoding, as in `--encoding windows-1252`");
  }
}

bool Value::is_blank() const { return kind == Kind::null || (is_text() && trim(text).empty()); }

std::string_view Value::describe() const {
  switch (kind) {
    case Kind::null: return "null";
    case Kind::text:
    case Kind::cell: return "text";
    case Kind::literal: return text == "true" || text == "false" ? "a boolean" : "a number";
    case Kind::binary: return "binary data or invalid UTF-8";
    case Kind::list: return "a list";
    case Kind::object: return "an object";
  }
  return "";
}

std::string Value::take_text() {
  if (!is_text()) reject_row("the field {} is {}, not text; make it a string", quote(name), describe());
  return std::move(text);
}

void ValueBuilder::add(size_t depth, Value value) {
  if (depth > kMaxRowDepth) reject_row("the row is nested more than {} deep; flatten it", kMaxRowDepth);
  if (++values_ > kMaxRowValues) reject_row("the row has more than {} values; split it", format_count(kMaxRowValues));
  bytes_ += value.name.size() + value.text.size();
  if (bytes_ > kMaxRowBytes) reject_long_row();
  path_.resize(depth);
  path_.push_back(depth == 0 ? &(root_ = std::move(value)) : &path_.back()->items.emplace_back(std::move(value)));
}

}  // namespace octavo
