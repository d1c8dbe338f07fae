#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/error.h"
#include "io/zip.h"
#include "text/utf8.h"
#include "translate/formats/formats.h"
#include "translate/formats/office_paragraph.h"

namespace octavo::content {
namespace {

constexpr int64_t kMostXmlBytes = int64_t{128} << 20;

constexpr std::array kMainParts{"word/document*.xml", "ppt/presentation.xml", "xl/workbook.xml"};
constexpr std::array kPartsWithText{
    "word/document*.xml", "word/header*.xml",  "word/footer*.xml",      "word/footnotes.xml",   "word/endnotes.xml",
    "word/comments.xml",  "ppt/slides/*.xml",  "ppt/notesSlides/*.xml", "xl/sharedStrings.xml", "xl/worksheets/*.xml",
    "xl/comments*.xml",   "xl/comments/*.xml", "xl/drawings/*.xml",     "*/charts/chart*.xml",  "*/diagrams/d*.xml"};

bool is_among(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return fnmatch(pattern, name.c_str(), FNM_PATHNAME) == 0; });
}

class OfficeFile {
 public:
  explicit OfficeFile(std::string bytes) : archive_(std::make_shared<ZipArchive>(std::move(bytes))) {
    if (std::ranges::none_of(archive_->names(), [](const std::string& name) { return is_among(name, kMainParts); }))
      reject("it holds no Word, PowerPoint or Excel document; save it as DOCX, PPTX or XLSX");
  }

  Content read() {
    // Excel refuses a table whose header differs from the names by which formulas know its columns.
    std::set<std::string> fixed;
    for_each_part(std::array{"xl/tables/*.xml"}, [&](size_t /*entry*/, const Markup::Node& root) {
      const std::optional<Markup::Node> table = root.child("table");
      const std::optional<Markup::Node> columns = table ? table->child("tableColumns") : std::nullopt;
      if (!columns) return;
      for (const Markup::Node& column : columns->children())
        fixed.insert(decode_entities(column.attribute("name").value_or("")));
    });
    Content content;
    std::vector<size_t> entries;
    for_each_part(kPartsWithText, [&](size_t entry, const Markup::Node& root) {
      Frame frame = read_office_part(root, fixed, content);
      if (frame.slots.empty()) return;
      content.parts.push_back(std::move(frame));
      entries.push_back(entry);
    });
    content.pack = [archive = archive_, entries](std::vector<std::string> parts) {
      std::map<size_t, std::string> replaced;
      for (size_t index = 0; index < parts.size(); ++index) replaced[entries[index]] = std::move(parts[index]);
      return archive->with_entries(replaced);
    };
    return content;
  }

 private:
  void for_each_part(std::span<const char* const> patterns,
                     const std::function<void(size_t, const Markup::Node&)>& visit) {
    for (size_t entry = 0; entry < archive_->names().size(); ++entry) {
      const std::string& name = archive_->names()[entry];
      if (!is_among(name, patterns)) continue;
      const std::string text = archive_->read(entry, room_);
      room_ -= std::ssize(text);
      if (name.starts_with("xl/worksheets/") && text.find("inlineStr") == std::string::npos) continue;
      try {
        if (find_invalid_utf8(text)) reject("it is not UTF-8; save the file again");
        visit(entry, Markup::of_xml(text).root());
      } catch (const InputError& error) {
        reject("{}, {}", name, error.what());
      }
    }
  }

  std::shared_ptr<ZipArchive> archive_;
  int64_t room_ = kMostXmlBytes;
};

}  // namespace

Content read_office(std::string bytes) { return OfficeFile(std::move(bytes)).read(); }

}  // namespace octavo::content
