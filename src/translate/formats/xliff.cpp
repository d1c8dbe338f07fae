// XLIFF 1.2 has a <source> and a <target> in each <trans-unit>, and XLIFF 2 in each <segment>.

#include <algorithm>

#include "core/error.h"
#include "text/characters.h"
#include "translate/formats/formats.h"
#include "translate/formats/frame_builder.h"
#include "translate/formats/markup.h"

namespace octavo::content {
namespace {

using Node = Markup::Node;
using Kind = Code::Kind;

constexpr size_t kDeepestPairs = 32;

/// What a tag that starts a span and the one that ends it have in common.
std::string_view span_id(const Node& node) {
  return node.attribute("rid").value_or(node.attribute("startRef").value_or(node.attribute("id").value_or("")));
}

/// Tags that start and end a span are a pair where they are siblings and cross no other.
std::vector<Kind> kinds_of(const std::vector<Node>& nodes) {
  std::vector<Kind> kinds(nodes.size(), Kind::atom);
  std::vector<size_t> open;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    const bool starts = is_one_of(node.name(), " bpt bx sc sm ");
    const bool ends = is_one_of(node.name(), " ept ex ec em ");
    if (starts || ends || node.name() == "it" || node.kind() == Markup::Kind::other) kinds[index] = Kind::mark;
    if (starts && open.size() < kDeepestPairs) open.push_back(index);
    if (!ends || open.empty()) continue;
    if (span_id(nodes[open.back()]) == span_id(node)) {
      kinds[open.back()] = Kind::open;
      kinds[index] = Kind::close;
      open.pop_back();
    } else {
      open.clear();
    }
  }
  return kinds;
}

class Xliff {
 public:
  Xliff(std::string_view language, Content& content) : language_(language), content_(content) {}

  Frame read(const Markup& markup) {
    if (!markup.root().child("xliff")) reject("line 1: it has no <xliff> element; export it as XLIFF 1.2 or 2");
    add(markup.root(), true);
    return std::move(frame_);
  }

 private:
  static void add_inline(const Node& parent, FrameBuilder& out) {
    const std::vector<Node> nodes = parent.children();
    const std::vector<Kind> kinds = kinds_of(nodes);
    for (size_t index = 0; index < nodes.size(); ++index) {
      const Node& node = nodes[index];
      const bool is_protected = node.attribute("mtype") == "protected" || node.attribute("translate") == "no";
      if (node.kind() == Markup::Kind::text || node.kind() == Markup::Kind::cdata) {
        out.add_text(node.text(), node.all());
      } else if (!is_one_of(node.name(), " g pc mrk ") || is_protected || node.end_tag().empty()) {
        out.add_code(kinds[index], node.all());
      } else {
        const bool is_segment = node.attribute("mtype") == "seg";
        is_segment ? out.keep(node.start_tag()) : out.add_code(Kind::open, node.start_tag());
        add_inline(node, out);
        is_segment ? out.keep(node.end_tag()) : out.add_code(Kind::close, node.end_tag());
      }
    }
  }

  static std::string with_attribute(const Node& node, std::string_view name, std::string_view value) {
    const std::string_view tag = node.start_tag();
    const std::string_view start = tag.substr(0, tag.size() - (tag.ends_with("/>") ? 2 : 1));
    const std::optional<std::string_view> own = node.attribute(name);
    if (!own) return fmt::format("{} {}=\"{}\"", start, name, escape_attribute(value));
    return std::string(start.begin(), own->begin()).append(escape_attribute(value)).append(own->end(), start.end());
  }

  /// A target that has text is a translator's, unless its state says that it is not.
  static bool needs_translation(const Node& unit, const std::optional<Node>& target, const Node& source) {
    if (!target || trim(target->text()).empty()) return true;
    const std::string_view state = target->attribute("state").value_or(unit.attribute("state").value_or(""));
    return state == "new" || state == "needs-translation" ||
           (target->inner() == source.inner() && (state.empty() || state == "initial") &&
            unit.attribute("approved") != "yes");
  }

  void add_unit(const Node& unit, const Node& source) {
    const std::optional<Node> target = unit.child("target");
    if (!needs_translation(unit, target, source)) return frame_.append(Frame::of(unit.all()));
    const std::string name = std::string(source.prefix()) + "target";
    std::string start = "<" + name;
    if (target && target->attribute("state")) {
      start = with_attribute(*target, "state", "needs-review-translation");
    } else if (target) {
      start = target->start_tag().substr(0, target->start_tag().size() - (target->end_tag().empty() ? 2 : 1));
    }
    const std::string_view place = target ? target->all() : source.all().substr(source.all().size());
    FrameBuilder out(content_, Splitting::sentences, escaping(escape_text));
    out.keep(std::string(unit.all().begin(), place.begin()) + start + '>');
    add_inline(source, out);
    out.keep(fmt::format("</{}>{}", name, std::string_view(place.end(), unit.all().end())));
    frame_.append(out.finish());
  }

  void add(const Node& node, bool is_translated) {
    if (node.kind() != Markup::Kind::element) return frame_.append(Frame::of(node.all()));
    if (const auto said = node.attribute("translate")) is_translated = *said != "no";
    if (node.name() == "trans-unit" || node.name() == "segment") {
      const std::optional<Node> segmented = node.child("seg-source");
      const std::optional<Node> source = segmented ? segmented : node.child("source");
      return source && is_translated ? add_unit(node, *source) : frame_.append(Frame::of(node.all()));
    }
    const char* names_language = node.attribute("srcLang")           ? "trgLang"
                                 : node.attribute("source-language") ? "target-language"
                                                                     : "";
    const bool lacks_language =
        *names_language != 0 && !node.end_tag().empty() && node.attribute(names_language).value_or("").empty();
    frame_.bytes +=
        lacks_language ? with_attribute(node, names_language, language_) + '>' : std::string(node.start_tag());
    for (const Node& child : node.children()) add(child, is_translated);
    frame_.bytes += node.end_tag();
  }

  std::string_view language_;
  Content& content_;
  Frame frame_;
};

}  // namespace

Frame read_xliff(std::string_view text, std::string_view language, Content& content) {
  return Xliff(language, content).read(Markup::of_xml(text));
}

}  // namespace octavo::content
