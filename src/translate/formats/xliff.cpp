// XLIFF 1.2 has a <source> and a <target> in each <trans-unit>, and XLIFF 2 in each <segment>.

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "translate/formats/formats.h"
#include "translate/formats/frame_builder.h"
#include "translate/formats/markup.h"
#include "translate/formats/target_language.h"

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

/// The segments that XLIFF 1.2 marks in a source or a target, in order.
void find_segments(const Node& node, std::vector<Node>& found) {
  if (node.name() == "mrk" && node.attribute("mtype") == "seg") return found.push_back(node);
  for (const Node& child : node.children()) find_segments(child, found);
}

/// Without its `>` or `/>`.
std::string_view unended_tag(const Node& node) {
  return node.start_tag().substr(0, node.start_tag().size() - (node.start_tag().ends_with("/>") ? 2 : 1));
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
      if (node.attribute("mtype") == "x-sdl-deleted") continue;  // a tracked deletion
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
    const std::string_view start = unended_tag(node);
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

  /// A translator may have done only some.
  void add_empty_segments(const Node& unit, const Node& source, const Node& target) {
    std::vector<Node> sources;
    std::vector<Node> targets;
    find_segments(source, sources);
    find_segments(target, targets);
    std::map<std::optional<std::string_view>, Node> by_id;
    for (const Node& segment : sources) by_id.emplace(segment.attribute("mid"), segment);
    FrameBuilder out(content_, Splitting::sentences, escaping(escape_text));
    const char* done = unit.all().begin();
    for (const Node& segment : targets) {
      const auto own = by_id.find(segment.attribute("mid"));
      if (own == by_id.end() || !trim(segment.inner()).empty()) continue;
      out.keep(std::string(std::exchange(done, segment.all().end()), unended_tag(segment).end()) + '>');
      add_inline(own->second, out);
      out.keep(fmt::format("</{}>", segment.full_name()));
    }
    out.keep({done, unit.all().end()});
    frame_.append(out.finish());
  }

  void add_unit(const Node& unit, const Node& source) {
    const std::optional<Node> target = unit.child("target");
    if (!needs_translation(unit, target, source)) return add_empty_segments(unit, source, target.value());
    const std::string name = std::string(source.prefix()) + "target";
    std::string start = "<" + name;
    if (target && target->attribute("state")) {
      start = with_attribute(*target, "state", "needs-review-translation");
    } else if (target) {
      start = unended_tag(*target);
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
    const char* target_key = node.attribute("srcLang") ? "trgLang" : "target-language";
    const std::string_view from = node.attribute("srcLang").value_or(node.attribute("source-language").value_or(""));
    const std::string_view to = node.attribute(target_key).value_or("");
    const bool renames = !from.empty() && !node.end_tag().empty() && !names_target(to, from, language_);
    frame_.bytes += renames ? with_attribute(node, target_key, language_) + '>' : std::string(node.start_tag());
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
