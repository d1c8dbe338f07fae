// XLIFF 1.2 has a <source> and a <target> in each <trans-unit>, and XLIFF 2 in each <segment> of a <unit>.

#include <deque>
#include <map>
#include <utility>

#include "data/formats/names.h"
#include "data/formats/sources.h"
#include "data/formats/xml_reader.h"
#include "translate/content/placeholders.h"

namespace octavo {
namespace {

/// They hold, or refer to, the formatting codes of the original document.
constexpr std::string_view kCodeElements = " x bx ex ph bpt ept it sc ec ";

class XliffRows final : public RecordSource, XmlReader {
 public:
  explicit XliffRows(const RowFile& file) : XmlReader(file.path, file.encoding), file_(file) {}

  bool next(Value& record) override {
    while (ready_.empty()) {
      if (!advance()) return false;
    }
    Row row = std::move(ready_.front());
    ready_.pop_front();
    line_ = row.line;
    if (row.is_too_long) reject_long_row();
    if (!row.fault.empty()) throw BadRow(row.fault);
    record = std::move(row.record);
    return true;
  }

  std::string place() const override { return fmt::format("{}, line {}", file_.path.string(), line_); }

 private:
  struct Row {
    int64_t line = 0;
    Value record;
    std::string fault;
    bool is_too_long = false;
  };
  struct Text {
    std::string whole;
    std::vector<std::pair<std::string, std::string>> segments;  ///< by their ids, where 1.2 marks some
  };
  /// What is open at one depth.
  struct Element {
    std::string name;
    bool is_translated = true;
    Text* text = nullptr;  ///< that its text goes to
    bool is_in_segment = false;
    std::string* code = nullptr;  ///< that it goes to instead
    std::string closing;          ///< follows its text
    bool is_inline = false;
  };

  void on_start(std::string_view prefixed, const char** attributes) override {
    const std::string_view name = prefixed.substr(prefixed.find(':') + 1);
    if (depth() == 1 && name != "xliff")
      refuse(fmt::format("the file starts with the element {}, not 'xliff'; export it as XLIFF", quote(prefixed)));
    const Element parent = path_.back();
    Element& own =
        path_.emplace_back(Element{std::string(name), parent.is_translated, parent.text, parent.is_in_segment});
    own.is_inline = parent.is_inline || parent.text != nullptr || parent.code != nullptr;
    if (parent.text != nullptr) start_inline(own, attributes);
    if (own.is_inline) return;
    if (const std::string_view said = attribute(attributes, "translate"); !said.empty())
      own.is_translated = said != "no";
    const std::string_view state = attribute(attributes, "state");
    if (name == "xliff")
      languages_ = {std::string(attribute(attributes, "srcLang")), std::string(attribute(attributes, "trgLang"))};
    if (name == "file" && !attribute(attributes, "source-language").empty())
      languages_ = {std::string(attribute(attributes, "source-language")),
                    std::string(attribute(attributes, "target-language"))};
    if (name == "unit" || name == "trans-unit") unit_ = {};
    if (name == "data" && parent.name == "originalData")
      own.code = &unit_.data[std::string(kept(attribute(attributes, "id")))];
    if (name == "segment" || name == "trans-unit") pair_ = {.line = line(), .to = languages_.to};
    if (parent.name != "segment" && parent.name != "trans-unit") return;
    if (name == "source" || name == "seg-source") own.text = &(pair_.source = {});
    if (name != "target") return;
    own.text = &pair_.target;
    // Such a target is a copy of the source, or a draft.
    pair_.is_draft = state == "new" || state == "needs-translation";
    if (pair_.to.empty()) pair_.to = attribute(attributes, "xml:lang");
  }

  void start_inline(Element& own, const char** attributes) {
    const auto data = [&](std::string_view name) {
      const auto found = unit_.data.find(std::string(attribute(attributes, name)));
      return found != unit_.data.end() && content::is_placeholder(found->second) ? found->second : "";
    };
    if (own.name == "mrk" && attribute(attributes, "mtype") == "seg" && !own.is_in_segment) {
      own.text->segments.emplace_back(kept(attribute(attributes, "mid")), "");
      own.is_in_segment = true;
    } else if (own.name == "mrk" && attribute(attributes, "mtype") == "x-sdl-deleted") {
      own.text = nullptr;  // a tracked deletion
    } else if (own.name == "pc") {
      on_text(data("dataRefStart"));
      own.closing = data("dataRefEnd");
    } else if (is_one_of(own.name, kCodeElements)) {
      own.closing = data("dataRef");
      for (const char* name : {"equiv-text", "equiv", "disp"}) {
        if (own.closing.empty() && content::is_placeholder(attribute(attributes, name)))
          own.closing = attribute(attributes, name);
      }
      const bool breaks_line = attribute(attributes, "ctype") == "lb" || attribute(attributes, "subType") == "xlf:lb";
      if (own.closing.empty() && breaks_line) own.closing = "<br/>";
      if (own.closing.empty() && is_one_of(own.name, " x ph ")) {
        const std::string id(kept(attribute(attributes, "id")));
        own.closing = fmt::format("{{{}}}", pair_.numbers.try_emplace(id, pair_.numbers.size()).first->second);
      }
      own.text = nullptr;
      own.code = &(code_ = {});
    }
  }

  void on_end(std::string_view /*element*/) override {
    const Element own = std::move(path_.back());
    path_.pop_back();
    // A code that a translation would keep stays as it is. Another is formatting, unless it stands for something.
    if (path_.back().text != nullptr)
      on_text(own.code != nullptr && content::is_placeholder(code_) ? code_ : own.closing);
    if ((own.name == "segment" || own.name == "trans-unit") && own.is_translated && !own.is_inline) finish_pair();
  }

  void finish_pair() {
    if (unit_.bytes > kMaxRowBytes || !pair_.fault.empty()) {
      ready_.push_back({pair_.line, {}, pair_.fault, unit_.bytes > kMaxRowBytes});
      return;
    }
    const auto add = [&](std::string source, std::string target) {
      if (trim(source).empty()) return;
      ready_.push_back({pair_.line, bilingual_record(file_, {languages_.from, pair_.to}, std::move(source),
                                                     pair_.is_draft ? "" : std::move(target))});
    };
    if (pair_.source.segments.empty() || pair_.target.segments.empty())
      return add(std::move(pair_.source.whole), std::move(pair_.target.whole));
    std::map<std::string, std::string> targets(pair_.target.segments.begin(), pair_.target.segments.end());
    for (auto& [id, source] : pair_.source.segments) add(std::move(source), std::move(targets[id]));
  }

  void on_text(std::string_view text) override {
    const Element& own = path_.back();
    if (own.code != nullptr) *own.code += kept(text);
    if (own.text == nullptr) return;
    own.text->whole += kept(text);
    if (own.is_in_segment && !own.text->segments.empty() && unit_.bytes <= kMaxRowBytes)
      own.text->segments.back().second += text;
  }

  void on_missing_entity(std::string_view name) override {
    if (path_.back().text != nullptr)
      pair_.fault = fmt::format("the file does not define the entity {}; write its text", quote(name));
  }

  /// Counts the text, and gives none once the unit is too long.
  std::string_view kept(std::string_view text) { return (unit_.bytes += text.size()) <= kMaxRowBytes ? text : ""; }

  struct Unit {
    std::map<std::string, std::string> data;  ///< the original codes, by their ids
    size_t bytes = 0;
  };
  struct Pair {
    int64_t line = 0;
    std::string to;
    Text source;
    Text target;
    std::map<std::string, size_t> numbers;  ///< of the codes that stand for something, by their ids
    bool is_draft = false;
    std::string fault;
  };

  RowFile file_;
  LanguagePair languages_;
  std::vector<Element> path_{1};
  Unit unit_;
  Pair pair_;
  std::string code_;
  std::deque<Row> ready_;  ///< those of one block
  int64_t line_ = 1;
};

}  // namespace

std::unique_ptr<RecordSource> open_xliff(const RowFile& file, const FieldNames& /*fields*/) {
  return std::make_unique<XliffRows>(file);
}

}  // namespace octavo
