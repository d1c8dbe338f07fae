#include "translate/formats/office_paragraph.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "text/characters.h"
#include "translate/formats/frame_builder.h"

namespace octavo::content {
namespace {

using Node = Markup::Node;
using Kind = Code::Kind;

constexpr std::string_view kContainers = " hyperlink smartTag ins moveTo sdt sdtContent customXml dir bdo ";
constexpr std::string_view kMarks =
    " bookmarkStart bookmarkEnd proofErr commentRangeStart commentRangeEnd permStart permEnd del moveFrom "
    "moveFromRangeStart"
    " moveFromRangeEnd moveToRangeStart moveToRangeEnd commentReference footnoteReference endnoteReference footnoteRef"
    " endnoteRef annotationRef lastRenderedPageBreak drawing pict AlternateContent ";
constexpr std::string_view kAtoms = " fld fldSimple oMath object sym ruby ";

/// What stands around a run's text.
struct Style {
  std::string start;
  std::string end;
};

/// The text outside every pair of codes has the style `usual`.
std::string write_runs(const Passage& passage, const std::vector<Style>& styles, int32_t usual) {
  std::string result;
  std::string run;
  std::vector<int32_t> open{usual};
  const auto end_run = [&] {
    if (!run.empty())
      result += styles[open.back()].start + escape_text(std::exchange(run, {})) + styles[open.back()].end;
  };
  passage.visit([&](std::string_view text) { run += text; },
                [&](const Code& code) {
                  if (!code.is_text) end_run();
                  (code.is_text ? run : result) += code.frame.bytes;
                  if (code.style >= 0) code.kind == Kind::open ? open.push_back(code.style) : open.pop_back();
                });
  end_run();
  return result;
}

class Paragraph {
 public:
  Paragraph(const std::set<std::string>& fixed, Content& content) : fixed_(fixed), content_(content) {}

  Frame read(const Node& paragraph) {
    keep(Frame::of(paragraph.start_tag()));
    add_nodes(paragraph.children());
    keep(Frame::of(paragraph.end_tag()));
    if (frame_.slots.empty()) return Frame::of(paragraph.all());
    Passage whole;  // so that one with nothing to change keeps its runs
    whole.add_code({Kind::mark, std::move(frame_)});
    Frame slot;
    slot.insert(content_.add({std::move(whole), Splitting::none, escaping(escape_text), std::string(paragraph.all())}));
    return slot;
  }

 private:
  /// Text in a style, or else a code.
  struct Piece {
    std::string text;
    int32_t style = -1;
    Code code;
  };

  int32_t style_of(std::string_view run_start, std::string_view format, std::string_view run_end, const Node& text) {
    // Spelling checks and editing sessions divide runs that look the same.
    const std::string key =
        replace_all(replace_all(format, " dirty=\"0\"", ""), " err=\"1\"", "") + std::string(run_end);
    const auto [found, is_new] = numbers_.try_emplace(key, static_cast<int32_t>(styles_->size()));
    const char* spacing = text.prefix() == "a:" ? "" : " xml:space=\"preserve\"";
    if (is_new)
      styles_->push_back({fmt::format("{}{}<{}{}>", run_start, format, text.full_name(), spacing),
                          fmt::format("</{}>{}", text.full_name(), run_end)});
    return found->second;
  }

  void add_text(std::string_view text, int32_t style) {
    if (pieces_.empty() || pieces_.back().style != style) pieces_.push_back({.style = style});
    pieces_.back().text += text;
  }

  void add_other(std::string_view name, Frame frame) {
    if (!is_one_of(name, kMarks) && !is_one_of(name, kAtoms)) return keep(frame);
    pieces_.push_back({.code = {is_one_of(name, kMarks) ? Kind::mark : Kind::atom, std::move(frame)}});
    Content::require_room(pieces_.size());
  }

  void add_run(const Node& run) {
    const std::optional<Node> properties = run.child("rPr");
    const std::string_view format = properties ? properties->all() : "";
    for (const Node& node : run.children()) {
      if (node.kind() != Markup::Kind::element || node.name() == "rPr") continue;
      if (node.name() == "t" || node.name() == "noBreakHyphen") {
        const std::optional<Node> text = run.child("t");
        if (text) {
          add_text(node.name() == "t" ? node.text() : "\u2011",
                   style_of(run.start_tag(), format, run.end_tag(), node.name() == "t" ? node : *text));
          continue;
        }
      }
      if (node.name() == "softHyphen") continue;
      Frame frame = Frame::of(std::string(run.start_tag()).append(format));
      frame.append(read_office_part(node, fixed_, content_));  // a text box has paragraphs of its own
      frame.bytes += run.end_tag();
      add_other(node.name(), std::move(frame));
    }
  }

  /// Indices of the runs that end a field's instruction and the field.
  struct Field {
    size_t separator = 0;
    size_t last = 0;
    bool is_link = false;  ///< or else the program writes its value, such as a page number
  };

  /// The one that `first` begins, unless it is long or has another in it.
  static std::optional<Field> field_at(std::span<const Node> nodes, size_t first) {
    constexpr size_t kMostRuns = 32;
    const auto has = [&](size_t index, std::string_view type) {
      const std::optional<Node> sign = nodes[index].child("fldChar");
      return sign && sign->attribute(std::string(sign->prefix()) + "fldCharType") == type;
    };
    if (nodes[first].name() != "r" || !has(first, "begin")) return {};
    Field field;
    for (size_t index = first; index < std::min(nodes.size(), first + kMostRuns); ++index) {
      if (index > first && has(index, "begin")) break;
      if (nodes[index].text().find("HYPERLINK") != std::string::npos) field.is_link = true;
      if (has(index, "separate")) field.separator = index;
      if (!has(index, "end")) continue;
      field.last = index;
      const bool text_stands_apart = field.separator > first && field.separator < index &&
                                     !nodes[field.separator].child("t") && !nodes[index].child("t");
      return field.is_link && !text_stands_apart ? std::nullopt : std::optional(field);
    }
    return {};
  }

  void add_pair(std::string_view start, std::span<const Node> inner, std::string_view end) {
    pieces_.push_back({.code = {Kind::open, Frame::of(start)}});
    add_nodes(inner);
    pieces_.push_back({.code = {Kind::close, Frame::of(end)}});
  }

  void add_nodes(std::span<const Node> nodes) {
    for (size_t index = 0; index < nodes.size(); ++index) {
      const Node& node = nodes[index];
      if (node.kind() == Markup::Kind::text && trim(node.all()).empty()) continue;
      if (node.name() == "rPh") continue;  // a reading of characters that are no longer there
      if (const std::optional<Field> field = field_at(nodes, index)) {
        const auto up_to = [&](size_t last) { return std::string_view(node.all().begin(), nodes[last].all().end()); };
        index = field->last;
        if (field->is_link) {
          add_pair(up_to(field->separator), nodes.first(index).subspan(field->separator + 1), nodes[index].all());
        } else {
          add_other("fld", Frame::of(up_to(index)));
        }
      } else if (node.name() == "r") {
        add_run(node);
      } else if (node.name() == "t") {
        add_text(node.text(), style_of("", "", "", node));
      } else if (is_one_of(node.name(), kContainers) && !node.end_tag().empty()) {
        add_pair(node.start_tag(), node.children(), node.end_tag());
      } else {
        add_other(node.name(), Frame::of(node.all()));
      }
    }
  }

  /// Ends the passage. The style with the most text in it needs no codes.
  void keep(const Frame& frame) {
    std::map<int32_t, size_t> sizes;
    for (const Piece& piece : pieces_) sizes[std::max(piece.style, 0)] += piece.text.size();
    if (!sizes.empty()) {
      const int32_t usual = std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first;
      Passage passage;
      for (Piece& piece : std::exchange(pieces_, {})) {
        const bool stands_out = piece.style >= 0 && piece.style != usual;
        if (stands_out) passage.add_code({.kind = Kind::open, .style = piece.style});
        piece.style >= 0 ? passage.add_text(piece.text) : passage.add_code(std::move(piece.code));
        if (stands_out) passage.add_code({.kind = Kind::close, .style = piece.style});
      }
      const Writer write = [styles = styles_, usual](const Passage& translated) {
        return write_runs(translated, *styles, usual);
      };
      frame_.insert(content_.add({std::move(passage), Splitting::sentences, write}));
    }
    frame_.append(frame);
  }

  const std::set<std::string>& fixed_;
  Content& content_;
  std::shared_ptr<std::vector<Style>> styles_ = std::make_shared<std::vector<Style>>();
  std::map<std::string, int32_t> numbers_;
  std::vector<Piece> pieces_;
  Frame frame_;
};

/// `has_labels` is set among a chart's names of series and categories.
void add_part(const Node& node, const std::set<std::string>& fixed, bool has_labels, Content& content, Frame& frame) {
  const bool is_paragraph =
      is_one_of(node.name(), " p si is ") || (node.name() == "text" && (node.child("r") || node.child("t")));
  if (is_paragraph) {
    const std::string text = node.text();
    return frame.append(!has_words(text) || fixed.contains(text) ? Frame::of(node.all())
                                                                 : Paragraph(fixed, content).read(node));
  }
  if (node.kind() != Markup::Kind::element) return frame.append(Frame::of(node.all()));
  frame.bytes += node.start_tag();
  if (has_labels && node.name() == "v" && !fixed.contains(node.text())) {
    FrameBuilder label(content, Splitting::sentences, escaping(escape_text));
    label.add_text(node.text(), node.inner());
    frame.append(label.finish());
  } else {
    has_labels = has_labels || is_one_of(node.name(), " tx strCache strLit multiLvlStrCache ");
    for (const Node& child : node.children()) add_part(child, fixed, has_labels, content, frame);
  }
  frame.bytes += node.end_tag();
}

}  // namespace

Frame read_office_part(const Markup::Node& node, const std::set<std::string>& fixed, Content& content) {
  Frame frame;
  add_part(node, fixed, false, content, frame);
  return frame;
}

}  // namespace octavo::content
