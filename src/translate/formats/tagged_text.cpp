// HTML and XML.

#include <algorithm>

#include "text/characters.h"
#include "translate/formats/formats.h"
#include "translate/formats/frame_builder.h"
#include "translate/formats/markup.h"

namespace octavo::content {
namespace {

using Node = Markup::Node;

constexpr std::string_view kUntranslated = " code kbd math pre samp script style svg var ";

std::string escape_cdata(std::string_view text) {
  return replace_all(decode_entities(escape_text(text)), "]]>", "]]]]><![CDATA[>");
}

bool translates(const Node& node, bool is_html, bool outer_does) {
  const std::string said =
      lower_case(std::string(node.attribute("translate").value_or(node.attribute("its:translate").value_or("?"))));
  if (said == "no" || said == "yes") return said == "yes";
  const bool is_marked =
      is_html && is_one_of("notranslate", " " + std::string(node.attribute("class").value_or("")) + " ");
  return outer_does && !is_marked;
}

/// Its words are all in links or labels, which are no sentence together.
bool is_menu(std::span<const Node> nodes) {
  return std::ranges::all_of(nodes, [](const Node& node) {
    return is_one_of(lower_case(std::string(node.name())), " a label ") ||
           (node.kind() == Markup::Kind::element && !is_inline_html(lower_case(std::string(node.name())))) ||
           !has_words(node.text());
  });
}

class TaggedText {
 public:
  TaggedText(const TagOptions& options, Splitting splitting, Content& content)
      : options_(options), splitting_(splitting), content_(content), out_(content, splitting, escaping(escape_text)) {}

  Frame read(const Markup& markup) {
    add_children(markup.root(), false, true);
    return out_.finish();
  }

 private:
  bool is_html() const { return options_.handling != TagHandling::xml; }
  std::string name_of(const Node& node) const {
    return is_html() ? lower_case(std::string(node.full_name())) : std::string(node.full_name());
  }

  bool is_among(const Node& node, const std::vector<std::string>& names) const {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return (is_html() ? lower_case(name) : name) == name_of(node); });
  }

  bool is_inline(const Node& node, bool is_beside_text) const {
    if (is_among(node, options_.splitting)) return false;
    if (is_among(node, options_.non_splitting)) return true;
    if (!is_html()) return is_beside_text || !options_.detects_outline;
    return is_inline_html(name_of(node)) && (is_beside_text || !is_one_of(name_of(node), " a label "));
  }

  /// With slots for the attributes that a reader sees.
  Frame start_tag_of(const Node& node) {
    std::vector<std::string_view> values;
    const bool describes = name_of(node) == "meta" && node.attribute("name") == "description";
    const bool is_button =
        name_of(node) == "input" && is_one_of(node.attribute("type").value_or(""), " submit button reset ");
    for (const char* name : {"title", "alt", "placeholder", "aria-label",
                             describes   ? "content"
                             : is_button ? "value"
                                         : "label"}) {
      if (const auto value = node.attribute(name); is_html() && value && has_words(*value)) values.push_back(*value);
    }
    std::ranges::sort(values, {}, &std::string_view::data);
    Frame frame;
    const char* done = node.start_tag().begin();
    for (const std::string_view value : values) {
      const std::string_view quote = *(value.begin() - 1) == '"' || *(value.begin() - 1) == '\'' ? "" : "\"";
      frame.bytes.append(done, value.begin()).append(quote);
      Passage passage;
      passage.add_text(decode_entities(value));
      frame.insert(content_.add({std::move(passage), splitting_, escaping(escape_attribute),
                                 quote.empty() ? std::optional(std::string(value)) : std::nullopt}));
      frame.bytes += quote;
      done = value.end();
    }
    frame.bytes.append(done, node.start_tag().end());
    return frame;
  }

  void add_element(const Node& node, bool is_within, bool outer_translates) {
    const bool is_ignored = is_among(node, options_.ignored) || (is_html() && is_one_of(name_of(node), kUntranslated));
    const bool is_translated = translates(node, is_html(), outer_translates);
    if (is_ignored || (!is_translated && is_within))
      return is_within && outer_translates ? out_.add_code(Code::Kind::atom, node.all()) : out_.keep(node.all());
    const Frame start = is_translated ? start_tag_of(node) : Frame::of(node.start_tag());
    if (is_within && node.all() == node.start_tag())
      return out_.add_code({name_of(node) == "wbr" ? Code::Kind::mark : Code::Kind::atom, start});
    const bool is_pair = is_within && !node.end_tag().empty();
    is_pair ? out_.add_code({Code::Kind::open, start}) : out_.keep(start);
    add_children(node, is_within, is_translated);
    is_pair ? out_.add_code(Code::Kind::close, node.end_tag()) : out_.keep(node.end_tag());
  }

  void add_children(const Node& parent, bool is_within, bool is_translated) {
    const std::vector<Node> children = parent.children();
    const auto is_text = [](const Node& node) {
      return node.kind() == Markup::Kind::text && !trim(node.all()).empty();
    };
    const bool has_text = is_within || (is_html() ? !is_menu(children) : std::ranges::any_of(children, is_text));
    for (const Node& node : children) {
      if (node.kind() == Markup::Kind::element) {
        add_element(node, is_inline(node, has_text), is_translated);
      } else if (!is_translated || node.all().starts_with("</")) {
        out_.keep(node.all());
      } else if (node.kind() == Markup::Kind::text) {
        out_.add_text(node.text(), node.all());
      } else if (node.kind() == Markup::Kind::other) {
        out_.add_code(node.all().starts_with('&') ? Code::Kind::atom : Code::Kind::mark, node.all());
      } else {
        FrameBuilder cdata(content_, splitting_, escaping(escape_cdata));
        cdata.keep(node.start_tag());
        cdata.add_text(node.inner(), node.inner());
        cdata.keep(node.end_tag());
        out_.keep(cdata.finish());
      }
    }
  }

  const TagOptions& options_;
  Splitting splitting_;
  Content& content_;
  FrameBuilder out_;
};

}  // namespace

Content read_text(std::string_view text, const TagOptions& options, Splitting splitting) {
  if (options.handling == TagHandling::none) return Content::of_text(text, splitting);
  Content content;
  const Markup markup = options.handling == TagHandling::html ? Markup::of_html(text, false) : Markup::of_xml(text);
  content.parts.push_back(TaggedText(options, splitting, content).read(markup));
  return content;
}

bool keeps_its_text(std::string_view start_tag) {
  const Markup markup = Markup::of_html(start_tag, true);
  const Node node = markup.root().children().at(0);
  return is_one_of(lower_case(std::string(node.name())), kUntranslated) || !translates(node, true, true);
}

Frame read_html(std::string_view text, const TagOptions& options, Content& content) {
  TagOptions as_html = options;
  as_html.handling = TagHandling::html;
  return TaggedText(as_html, Splitting::paragraphs, content).read(Markup::of_html(text, true));
}

}  // namespace octavo::content
