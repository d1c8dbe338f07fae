// gettext's catalogues. Their messages are in English unless the header or the user says otherwise.

#include <utility>

#include "core/log.h"
#include "data/files/text_reader.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"
#include "translate/formats/po.h"

namespace octavo {
namespace {

constexpr size_t kMostBytes = size_t{256} << 20;

std::string header_field(std::string_view header, std::string_view name) {
  while (!header.empty()) {
    std::string_view line = take_until(header, '\n');
    if (fold_name(take_until(line, ':')) == name) return std::string(trim(take_until(line, '@')));  // as in sr@latin
  }
  return "";
}

class PoRows final : public RecordSource {
 public:
  explicit PoRows(const RowFile& file) : file_(file) {
    constexpr size_t kLongestHeader = 16 << 10;
    std::string start(kLongestHeader, '\0');
    start.resize(ByteReader(file.path).read(start));
    const std::string declared = content::po_charset(start);
    for (TextReader reader(file.path, 0, declared.empty() ? file.encoding : declared); reader.read(text_);) {
      if (text_.size() > kMostBytes) reject("{} is over {}; divide it", file.path.string(), format_bytes(kMostBytes));
    }
    try {
      entries_ = content::parse_po(text_);
    } catch (const InputError& error) {
      reject("{}, {}", file.path.string(), error.what());
    }
    const std::string stem = without_compression(file.path).stem();
    use_languages("", is_language_code(stem) ? stem : "");
  }

  bool next(Value& record) override {
    for (; next_ < entries_.size(); ++next_) {
      const content::PoEntry& entry = entries_[next_];
      line_ = entry.line;
      const std::string& first = entry.targets.front().text;
      if (entry.is_header()) {
        const std::string language = header_field(first, "language");
        use_languages(header_field(first, "x-source-language"), language.empty() ? languages_.to : language);
        continue;
      }
      // Of three forms or more, nothing says which one the English plural is.
      const bool has_plural = !entry.plural.text.empty();
      const bool is_plural = has_plural && (std::exchange(awaits_plural_, false) || entry.targets.size() == 1);
      awaits_plural_ = has_plural && !is_plural && entry.targets.size() == 2;
      next_ += awaits_plural_ ? 0 : 1;
      const std::string& source = (is_plural ? entry.plural : entry.source).text;
      const std::string target = entry.is_fuzzy ? "" : is_plural ? entry.targets.back().text : first;
      for (const std::string* text : {&source, &target}) check_row_text(*text);
      record = bilingual_record(file_, languages_, std::string(trim(source)), std::string(trim(target)));
      return true;
    }
    return false;
  }

  std::string place() const override { return fmt::format("{}, line {}", file_.path.string(), line_); }

 private:
  void use_languages(std::string from, std::string to) {
    const bool is_reversed = is_same_language(file_.from, to);
    if (from.empty() && !to.empty() && (is_reversed ? file_.to : file_.from).empty()) from = "en";
    languages_ = {std::move(from), std::move(to)};
  }

  RowFile file_;
  std::string text_;
  std::vector<content::PoEntry> entries_;
  LanguagePair languages_;
  size_t next_ = 0;
  bool awaits_plural_ = false;  ///< of that entry
  int64_t line_ = 1;
};

}  // namespace

std::unique_ptr<RecordSource> open_po(const RowFile& file, const FieldNames& /*fields*/) {
  return std::make_unique<PoRows>(file);
}

}  // namespace octavo
