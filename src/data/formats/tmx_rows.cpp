// Translation memories: each <tu> has a <tuv> for each language, with its text in a <seg>.

#include <algorithm>
#include <deque>
#include <utility>

#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"
#include "data/formats/xml_reader.h"
#include "translate/content/placeholders.h"

namespace octavo {
namespace {

/// They hold the formatting codes of the original document.
constexpr std::string_view kCodeElements = " bpt ept ph it ut ";
constexpr size_t kMaxLanguages = 1024;

class TmxRows final : public RecordSource, XmlReader {
 public:
  explicit TmxRows(const RowFile& file) : XmlReader(file.path, file.encoding), name_(file.path) {}

  bool next(Value& record) override {
    while (ready_.empty()) {
      if (!advance()) return false;
    }
    Unit unit = std::move(ready_.front());
    ready_.pop_front();
    line_ = unit.line;
    if (unit.bytes > kMaxRowBytes) reject_long_row();
    if (!unit.fault.empty()) throw BadRow(unit.fault);
    record = {Value::Kind::object};
    record.items.push_back({Value::Kind::object, "translation", "", std::move(unit.texts)});
    return true;
  }

  std::string place() const override { return fmt::format("{}, line {}", name_, line_); }

 private:
  struct Unit {
    int64_t line = 0;
    std::vector<Value> texts;
    size_t bytes = 0;
    std::string fault;
  };

  void on_start(std::string_view element, const char** attributes) override {
    if (depth() == 1 && element != "tmx") {
      refuse(fmt::format("the file starts with the element {}, not 'tmx'; export it as TMX", quote(element)));
    }
    if (segment_depth_ > 0) {
      if (code_depth_ == 0 && is_one_of(element, kCodeElements)) start_code(element, attributes);
    } else if (element == "header") {
      source_language_ = fold_language(attribute(attributes, "srclang"));
    } else if (element == "tu") {
      if (unit_depth_ > 0) refuse("a <tu> starts inside another; close that one first");
      unit_depth_ = depth();
      unit_ = {line()};
      if (source_language_.empty() || source_language_ == "*all*") {
        source_language_ = fold_language(attribute(attributes, "srclang"));
      }
    } else if (element == "tuv" && unit_depth_ > 0) {
      start_variant(attributes);
    } else if (element == "seg" && unit_depth_ > 0) {
      if (!std::exchange(awaits_segment_, false)) unit_.fault = "a <seg> has no <tuv> to itself; give it one";
      segment_depth_ = depth();
      unnamed_codes_ = 0;
    }
  }

  void start_code(std::string_view element, const char** attributes) {
    code_depth_ = depth();
    code_.clear();
    const std::string_view number = attribute(attributes, "x");
    stand_in_ = attribute(attributes, "type") == "lb" ? "<br/>" : "";
    if (element == "ph" && stand_in_.empty())
      stand_in_ = number.empty() ? fmt::format("{{{}}}", unnamed_codes_++) : fmt::format("{{{}}}", number);
  }

  /// A code that a translation would keep stays as it is. Another is formatting, unless it stands for something.
  void end_code() {
    code_depth_ = 0;
    on_text(content::is_placeholder(code_) ? code_ : stand_in_);
  }

  void start_variant(const char** attributes) {
    std::string_view language = attribute(attributes, "xml:lang");
    if (language.empty()) language = attribute(attributes, "lang");  // before TMX 1.4
    if (language.empty()) unit_.fault = "a <tuv> has no language; give it xml:lang";
    if (unit_.texts.size() == kMaxLanguages) {
      unit_.fault = fmt::format("the unit has more than {} languages; split it", kMaxLanguages);
    }
    if (keeps(language)) unit_.texts.push_back({Value::Kind::text, std::string(language)});
    awaits_segment_ = true;
  }

  void on_end(std::string_view /*element*/) override {
    if (depth() == code_depth_) end_code();
    if (depth() == segment_depth_) segment_depth_ = 0;
    if (depth() != unit_depth_) return;
    unit_depth_ = 0;
    awaits_segment_ = false;
    put_source_first();
    ready_.push_back(std::move(unit_));
  }

  void put_source_first() {
    for (const bool exact : {true, false}) {
      const auto source = std::ranges::find_if(unit_.texts, [&](const Value& text) {
        const std::string language = fold_language(text.name);
        return exact ? language == source_language_ : is_variant(language, source_language_);
      });
      if (source == unit_.texts.end()) continue;
      std::rotate(unit_.texts.begin(), source, source + 1);
      return;
    }
  }

  void on_text(std::string_view text) override {
    if (depth() == code_depth_ && keeps(text)) code_ += text;
    if (in_text() && keeps(text)) unit_.texts.back().text += text;
  }

  void on_missing_entity(std::string_view name) override {
    if (in_text()) unit_.fault = fmt::format("the file does not define the entity {}; write its text", quote(name));
  }

  bool in_text() const { return segment_depth_ > 0 && code_depth_ == 0; }

  /// Counts the text, and says whether the unit is still worth building.
  bool keeps(std::string_view text) {
    unit_.bytes += text.size();
    return unit_.bytes <= kMaxRowBytes && unit_.fault.empty();
  }

  std::string name_;
  std::string source_language_;  ///< folded
  Unit unit_;
  std::deque<Unit> ready_;  ///< those of one block
  int64_t line_ = 1;
  std::string code_;
  std::string stand_in_;  ///< for that, if it is in no known syntax
  int64_t unnamed_codes_ = 0;
  bool awaits_segment_ = false;
  /// Of the open elements, or 0.
  size_t unit_depth_ = 0;
  size_t segment_depth_ = 0;
  size_t code_depth_ = 0;
};

}  // namespace

std::unique_ptr<RecordSource> open_tmx(const RowFile& file, const FieldNames& /*fields*/) {
  return std::make_unique<TmxRows>(file);
}

}  // namespace octavo
