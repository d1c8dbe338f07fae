#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "text/jinja/budget.h"
#include "text/jinja/json.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

std::string print_scalar(const Value& value) {
  if (value.is(Kind::none)) return "null";
  if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) value.refuse("a value that JSON can hold");
  if (std::isnan(value.real())) return "NaN";
  if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
  return to_text(value).bytes();
}

struct Writer {
  bool only_ascii = false;
  bool sorts_keys = false;
  std::optional<TracedText> indent;
  TracedText item_separator{", "};
  TracedText key_separator{": "};
  TracedText out;

  void write(const Value& value, int depth) {
    Budget::spend(2 * kStep);
    if (value.is_text()) return write_string(value.traced());
    if (value.is(Kind::dict)) return write_dict(value.entries(), depth);
    if (!value.is(Kind::list) && !value.is(Kind::tuple)) return append(out, print_scalar(value));
    write_all("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
  }

  void write_dict(Entries entries, int depth) {
    if (sorts_keys) std::ranges::stable_sort(entries, less, &Entries::value_type::first);
    write_all("{}", entries, depth, [&](const auto& entry) {
      write_string(entry.first.is_text() ? entry.first.traced() : TracedText(print_scalar(entry.first)));
      append(out, key_separator);
      write(entry.second, depth + 1);
    });
  }

  template <class Parts, class WritePart>
  void write_all(std::string_view brackets, const Parts& parts, int depth, const WritePart& write_part) {
    out.append(brackets.substr(0, 1));
    for (const auto& part : parts) {
      if (&part != parts.data()) append(out, item_separator);
      break_line(depth + 1);
      write_part(part);
    }
    if (!parts.empty()) break_line(depth);
    out.append(brackets.substr(1));
  }

  void break_line(int depth) {
    if (!indent) return;
    out.append("\n");
    for (int level = 0; level < depth; ++level) append(out, *indent);
  }

  void write_character(uint32_t code, std::string& bytes) const {
    if (const size_t index = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); index != std::string::npos) {
      bytes += {'\\', R"("\bfnrt)"[index]};
    } else if (code >= 0x20 && (code < 0x7f || !only_ascii)) {
      append_utf8(code, bytes);
    } else if (code < 0x10000) {
      bytes += fmt::format("\\u{:04x}", code);
    } else {
      bytes += fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    }
    Budget::check_text(bytes.size());
  }

  void write_string(const TracedText& text) {
    Budget::spend(kStep / 4 * text.size());
    const auto escape = [this](std::string_view& rest, std::string& bytes) {
      write_character(take_character(rest), bytes);
    };
    append(out.append("\""), text.rewritten(escape).append("\""));
  }
};

}  // namespace

Value to_json(const Value& value, const Arguments& arguments) {
  const auto [only_ascii, indent, separators, sorts] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  Writer writer{.only_ascii = only_ascii.is_true(), .sorts_keys = sorts.is_true()};
  if (indent.is_set()) {
    writer.indent = (indent.is_text() ? indent : apply(Operator::multiply, " ", indent)).traced();
    writer.item_separator = TracedText(",");
  }
  if (separators.is_set()) {
    const Items pair = iterate(separators);
    if (pair.size() != 2) separators.refuse("two separators");
    writer.item_separator = pair[0].traced();
    writer.key_separator = pair[1].traced();
  }
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace octavo::jinja
