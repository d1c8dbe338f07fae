#include "data/formats/workbook.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <map>

#include "core/log.h"
#include "data/formats/names.h"
#include "io/zip.h"
#include "text/utf8.h"
#include "translate/formats/markup.h"

namespace octavo {
namespace {

using content::Markup;
using Node = Markup::Node;

constexpr int64_t kMostColumns = 16'384;
/// Many cells may share one long text, and few cells may span many columns.
constexpr int64_t kMostCellBytes = int64_t{1} << 30;

std::vector<Node> children_named(const std::optional<Node>& parent, std::string_view name) {
  std::vector<Node> nodes = parent ? parent->children() : std::vector<Node>();
  std::erase_if(nodes, [&](const Node& node) { return node.name() != name; });
  return nodes;
}

std::optional<uint32_t> number_in(std::string_view text, int base = 10) {
  uint32_t number = 0;
  const auto [end, fault] = std::from_chars(text.begin(), text.end(), number, base);
  return fault == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// Office writes a character that XML forbids as in _x000D_.
std::string unescaped(std::string_view text) {
  constexpr size_t kSize = 7;
  std::string result;
  while (!text.empty()) {
    const bool has_form = text.size() >= kSize && text.starts_with("_x") && text[kSize - 1] == '_';
    const uint32_t code = has_form ? number_in(text.substr(2, 4), 16).value_or(0) : 0;
    code > 0 && code < 0x80 ? result += static_cast<char>(code) : result += text.front();
    text.remove_prefix(code > 0 && code < 0x80 ? kSize : 1);
  }
  return replace_all(replace_all(result, "\r\n", "\n"), "\r", "\n");
}

/// Of all its runs, but not of the readings that Japanese text has beside them.
std::string rich_text(const Node& string) {
  std::string text;
  for (const Node& part : string.children()) {
    if (const std::optional<Node> run = part.name() == "r" ? part.child("t") : part; run && run->name() == "t")
      text += run->text();
  }
  return unescaped(text);
}

/// From 0, for a reference such as AB12.
int64_t column_of(std::string_view reference) {
  int64_t column = 0;
  for (const char letter : reference.substr(0, 4)) {
    if (letter >= 'A' && letter <= 'Z') column = column * 26 + (letter - 'A' + 1);
  }
  return column - 1;
}

class Workbook {
 public:
  explicit Workbook(std::string bytes) : archive_(std::move(bytes)) {}

  std::vector<Sheet> read() {
    std::map<std::string, std::string> parts;  // by their ids
    visit("xl/_rels/workbook.xml.rels", [&](const Node& root) {
      for (const Node& link : children_named(root.child("Relationships"), "Relationship")) {
        const std::string target = content::decode_entities(link.attribute("Target").value_or(""));
        const std::string part = target.starts_with('/') ? target.substr(1) : "xl/" + target;
        const std::string_view type = link.attribute("Type").value_or("");
        if (type.ends_with("/worksheet")) parts[std::string(link.attribute("Id").value_or(""))] = part;
        if (type.ends_with("/sharedStrings"))
          visit(part, [&](const Node& strings) {
            for (const Node& string : children_named(strings.child("sst"), "si")) strings_.push_back(rich_text(string));
          });
      }
    });
    std::vector<Sheet> sheets;
    visit("xl/workbook.xml", [&](const Node& root) {
      const std::optional<Node> book = root.child("workbook");
      for (const Node& listed : children_named(book ? book->child("sheets") : std::nullopt, "sheet")) {
        const auto part = parts.find(std::string(listed.attribute("r:id").value_or("")));
        if (part == parts.end() || listed.attribute("state").value_or("visible") != "visible") continue;
        Sheet sheet{content::decode_entities(listed.attribute("name").value_or(""))};
        visit(part->second, [&](const Node& cells) { sheet.rows = rows_of(cells.child("worksheet")); });
        if (!sheet.rows.empty()) sheets.push_back(std::move(sheet));
      }
    });
    return sheets;
  }

 private:
  void visit(const std::string& part, const std::function<void(const Node&)>& take) {
    const auto found = std::ranges::find(archive_.names(), part);
    if (found == archive_.names().end()) reject("it lacks the part {}; save it again as XLSX", quote(part));
    const std::string text = archive_.read(found - archive_.names().begin(), ZipArchive::kMostUnpackedBytes);
    use_room(std::ssize(text));
    if (find_invalid_utf8(text)) reject("its part {} is not UTF-8; save it again", quote(part));
    take(Markup::of_xml(text).root());
  }

  void use_room(int64_t bytes) {
    used_ += bytes;
    if (used_ > kMostCellBytes) reject("its cells take over {}; save it as CSV", format_bytes(kMostCellBytes));
  }

  std::string text_of(const Node& cell) const {
    const std::string_view type = cell.attribute("t").value_or("n");
    const std::optional<Node> value = cell.child(type == "inlineStr" ? "is" : "v");
    if (!value) return "";
    if (type == "inlineStr") return rich_text(*value);
    if (type == "b") return value->text() == "1" ? "TRUE" : "FALSE";
    if (type != "s") return unescaped(value->text());
    const size_t index = number_in(trim(value->text())).value_or(UINT32_MAX);
    if (index >= strings_.size())
      reject("the cell {} refers to a text that it lacks; save it again", quote(cell.attribute("r").value_or("")));
    return strings_[index];
  }

  std::vector<TableRow> rows_of(const std::optional<Node>& sheet) {
    std::vector<TableRow> rows;
    std::vector<std::vector<int64_t>> columns;  // of each row's cells
    std::map<int64_t, size_t> used;             // and where each comes to stand
    int64_t line = 0;
    for (const Node& stored : children_named(sheet ? sheet->child("sheetData") : std::nullopt, "row")) {
      TableRow row{line = number_in(stored.attribute("r").value_or("")).value_or(line + 1)};
      std::vector<int64_t> own;
      int64_t column = -1;
      for (const Node& cell : children_named(stored, "c")) {
        column =
            std::clamp(column_of(cell.attribute("r").value_or("")), column + 1, std::max(column + 1, kMostColumns));
        std::string text = text_of(cell);
        use_room(2 * std::ssize(text));
        if (trim(text).empty()) continue;
        row.text += (row.cells.empty() ? "" : "\t") + replace_all(text, "\n", " ");
        row.cells.push_back(std::move(text));
        own.push_back(used.try_emplace(column).first->first);
      }
      if (own.empty()) continue;
      rows.push_back(std::move(row));
      columns.push_back(std::move(own));
    }
    use_room(static_cast<int64_t>(rows.size() * used.size() * sizeof(std::string)));
    for (size_t place = 0; auto& entry : used) entry.second = place++;
    for (size_t index = 0; index < rows.size(); ++index) {
      std::vector<std::string> cells(used.size());
      for (size_t cell = 0; cell < columns[index].size(); ++cell)
        cells[used[columns[index][cell]]] = std::move(rows[index].cells[cell]);
      rows[index].cells = std::move(cells);
    }
    return rows;
  }

  ZipArchive archive_;
  std::vector<std::string> strings_;
  int64_t used_ = 0;  ///< bytes
};

}  // namespace

std::vector<Sheet> read_workbook(const std::filesystem::path& path) {
  std::string bytes;
  ByteReader reader(path);
  for (std::string block(size_t{1} << 20, '\0'); const size_t size = reader.read(block);) {
    bytes.append(block, 0, size);
    if (std::ssize(bytes) > ZipArchive::kMostUnpackedBytes)
      reject("{} is over {}; save it as CSV", path.string(), format_bytes(ZipArchive::kMostUnpackedBytes));
  }
  try {
    return Workbook(std::move(bytes)).read();
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace octavo
