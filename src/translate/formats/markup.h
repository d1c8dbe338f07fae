#pragma once

// XML and HTML as a tree of places in the text, so that all which is not translated keeps its bytes.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::content {

class Markup {
  struct Place;

 public:
  static constexpr size_t kDeepest = 128;
  static constexpr size_t kMostNodes = size_t{4} << 20;

  enum class Kind : uint8_t {
    element,
    text,
    cdata,
    other,  ///< a comment, a declaration, or a tag that closes nothing
  };

  class Node {
   public:
    Node(const Markup& markup, uint32_t index) : markup_(&markup), index_(index) {}

    Kind kind() const { return place().kind; }
    /// Without any prefix. Empty unless it is an element.
    std::string_view name() const;
    std::string_view full_name() const;
    /// With its colon.
    std::string_view prefix() const { return full_name().substr(0, full_name().size() - name().size()); }
    /// As it is written. The name is in lower case or as in the file.
    std::optional<std::string_view> attribute(std::string_view name) const;

    std::string_view all() const { return markup_->part(place().begin, place().end); }
    std::string_view start_tag() const { return markup_->part(place().begin, place().inner_begin); }
    std::string_view inner() const { return markup_->part(place().inner_begin, place().inner_end); }
    std::string_view end_tag() const { return markup_->part(place().inner_end, place().end); }
    /// Of all the text within it, decoded.
    std::string text() const;

    std::vector<Node> children() const;
    std::optional<Node> child(std::string_view name) const;

   private:
    const Place& place() const { return markup_->places_[index_]; }

    const Markup* markup_;
    uint32_t index_;
  };

  /// Each keeps a view of the text, and refuses what is broken with its line and column. XML may be a fragment, and may
  /// declare no entities.
  static Markup of_xml(std::string_view text);
  /// A `lenient` reading takes tags that do not match, as browsers do.
  static Markup of_html(std::string_view text, bool lenient);

  /// An element with no tags, around the whole text.
  Node root() const { return {*this, 0}; }

 private:
  struct Place {
    Kind kind = Kind::element;
    uint32_t begin = 0;
    uint32_t inner_begin = 0;
    uint32_t inner_end = 0;
    uint32_t end = 0;
    uint32_t next = 0;  ///< the index after all that is within it
  };
  class XmlParser;
  class HtmlParser;

  explicit Markup(std::string_view text);

  std::string_view part(size_t begin, size_t end) const { return text_.substr(begin, end - begin); }
  // A parser calls these in order. What it passes over is text.
  void add_leaf(Kind kind, size_t begin, size_t end);
  void open(size_t begin, size_t end);
  void close(size_t begin, size_t end);
  void add_text_up_to(size_t end);
  void add(Place place);
  [[noreturn]] void refuse(size_t offset, std::string_view cause) const;

  std::string_view text_;
  std::vector<Place> places_;
  std::vector<uint32_t> open_;
  size_t done_ = 0;
};

/// Of those that HTML 5 knows, and of numbered ones. Any other stays as it is.
std::string decode_entities(std::string_view text);
/// Leaves out the characters that XML forbids.
std::string escape_text(std::string_view text);
std::string escape_attribute(std::string_view text);

/// Whether an HTML element, named in lower case, stands within a sentence.
bool is_inline_html(std::string_view name);

}  // namespace octavo::content
