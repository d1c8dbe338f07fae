#include "options/toml_file.h"

#include <toml++/toml.h>

#include <sstream>

#include "core/error.h"
#include "data/files/text_reader.h"
#include "text/utf8.h"

namespace octavo {
namespace {

constexpr size_t kLargestFile = size_t{16} << 20;

toml::table parse(const std::filesystem::path& file) {
  std::string text;
  for (TextReader reader(file); reader.read(text);) {
    if (text.size() > kLargestFile)
      reject("{} is over 16 MiB, so it is no settings file; check --config", file.string());
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    reject("{}, line {}: this is not TOML ({}); write lines such as `steps = 100` and `model = \"tiny\"`",
           file.string(), error.source().begin.line, error.description());
  }
}

std::string as_argument(const toml::node& node, const std::filesystem::path& file) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  reject(
      "{}, line {}: flags stand at the top level, outside any [table], and take text, numbers, true, false or a list",
      file.string(), node.source().begin.line);
}

std::string quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value<std::string>(replace_invalid_utf8(text)),
                              toml::format_flags::allow_unicode_strings);
  return out.str();
}

struct Formatter {
  std::string operator()(std::monostate /*none*/) const { return {}; }
  std::string operator()(const auto& plain) const { return fmt::format("{}", plain); }
  std::string operator()(const std::string& text) const { return octavo::quoted(text); }
  template <class Item>
  std::string operator()(const std::vector<Item>& items) const {
    std::string list;
    for (const Item& item : items) list += (list.empty() ? "" : ", ") + (*this)(item);
    return "[" + list + "]";
  }
};

TomlEntry entry_of(std::string_view key, const toml::node& node, const std::filesystem::path& file) {
  TomlEntry entry{std::string(key), {}, node.source().begin.line};
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& item : *list) entry.values.push_back(as_argument(item, file));
  } else {
    entry.values.push_back(as_argument(node, file));
  }
  return entry;
}

std::vector<TomlEntry> entries_of(const toml::table& table, const std::filesystem::path& file) {
  std::vector<TomlEntry> entries;
  for (const auto& [key, node] : table) entries.push_back(entry_of(key.str(), node, file));
  return entries;
}

}  // namespace

std::vector<TomlEntry> read_toml(const std::filesystem::path& file) { return entries_of(parse(file), file); }

std::vector<TomlTable> read_toml_tables(const std::filesystem::path& file) {
  const toml::table root = parse(file);
  std::vector<TomlTable> tables(1);
  const auto add = [&](std::string_view name, const toml::node& table) {
    tables.push_back({std::string(name), entries_of(*table.as_table(), file), table.source().begin.line});
  };
  for (const auto& [key, node] : root) {
    if (node.is_table()) {
      add(key.str(), node);
    } else if (node.is_array_of_tables()) {
      for (const toml::node& item : *node.as_array()) add(key.str(), item);
    } else {
      tables.front().entries.push_back(entry_of(key.str(), node, file));
    }
  }
  return tables;
}

std::string to_toml(const NamedValues& settings) {
  std::string text;
  for (const auto& [name, value] : settings) text += fmt::format("{} = {}\n", name, std::visit(Formatter{}, value));
  return text;
}

}  // namespace octavo
