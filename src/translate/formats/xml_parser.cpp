#include <expat.h>
#include <fmt/core.h>

#include <exception>
#include <memory>

#include "text/characters.h"
#include "translate/formats/markup.h"

namespace octavo::content {

/// Expat checks the text and finds its tags. It opens no other file.
class Markup::XmlParser {
 public:
  explicit XmlParser(Markup& markup) : markup_(markup), parser_(XML_ParserCreate("UTF-8"), XML_ParserFree) {
    if (!parser_) throw std::bad_alloc();
    XML_Parser parser = parser_.get();
    XML_SetUserData(parser, this);
    XML_SetStartElementHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::start); });
    XML_SetEndElementHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::end); });
    XML_SetCommentHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::other); });
    XML_SetProcessingInstructionHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::other); });
    XML_SetSkippedEntityHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::other); });
    XML_SetStartCdataSectionHandler(parser, [](void* self) { handle(self, &XmlParser::start_cdata); });
    XML_SetEndCdataSectionHandler(parser, [](void* self) { handle(self, &XmlParser::end_cdata); });
    XML_SetEntityDeclHandler(parser, [](void* self, auto...) { handle(self, &XmlParser::refuse_entity); });
  }

  void run() {
    const std::string_view text = markup_.text_;
    const size_t doctype = text.find("<!DOCTYPE");
    const std::string_view start = trim_start(text.substr(text.starts_with("\ufeff") ? 3 : 0));
    const bool is_document =
        start.starts_with("<?xml ") || (start.starts_with("<!") && doctype != std::string_view::npos);
    // A fragment gets an element around it.
    wrapper_ = is_document ? "" : "<octavo-fragment>";
    feed(wrapper_, false);
    feed(text, is_document);
    if (!is_document && markup_.open_.size() > 1) {
      const Node unclosed(markup_, markup_.open_.back());
      markup_.refuse(markup_.places_[markup_.open_.back()].begin,
                     fmt::format("<{}> is never closed; close it", unclosed.full_name()));
    }
    if (!is_document) feed("</octavo-fragment>", true);
    if (is_document) markup_.add_leaf(Kind::other, markup_.done_, text.size());
    markup_.close(text.size(), text.size());
  }

 private:
  /// Keeps exceptions from crossing the library.
  static void handle(void* parser, void (XmlParser::*event)()) {
    XmlParser& self = *static_cast<XmlParser*>(parser);
    try {
      if (!self.error_) (self.*event)();
    } catch (...) {
      self.error_ = std::current_exception();
      XML_StopParser(self.parser_.get(), XML_FALSE);
    }
  }

  void feed(std::string_view bytes, bool is_last) {
    const XML_Status status = XML_Parse(parser_.get(), bytes.data(), static_cast<int>(bytes.size()), is_last ? 1 : 0);
    if (error_) std::rethrow_exception(error_);
    if (status == XML_STATUS_OK) return;
    markup_.refuse(begin(), fmt::format("invalid XML ({}); repair it, and write a bare & or < as &amp; or &lt;",
                                        XML_ErrorString(XML_GetErrorCode(parser_.get()))));
  }

  size_t begin() const {
    return static_cast<size_t>(std::max<int64_t>(XML_GetCurrentByteIndex(parser_.get()) - std::ssize(wrapper_), 0));
  }
  size_t after() const { return begin() + XML_GetCurrentByteCount(parser_.get()); }
  bool is_at_wrapper() const { return depth_ == 0 && !wrapper_.empty(); }

  void start() {
    if (depth_ == 0 && wrapper_.empty()) markup_.add_leaf(Kind::other, 0, begin());
    if (!is_at_wrapper()) markup_.open(begin(), after());
    ++depth_;
  }
  void end() {
    --depth_;
    if (is_at_wrapper()) return;
    // An empty tag has one place for its start and its end.
    const size_t first = std::max(begin(), markup_.done_);
    markup_.close(first, std::max(first, after()));
  }
  void other() {
    if (depth_ > 0) markup_.add_leaf(Kind::other, begin(), after());
  }
  void start_cdata() { cdata_ = begin(); }
  void end_cdata() { markup_.add_leaf(Kind::cdata, cdata_, after()); }
  void refuse_entity() { markup_.refuse(begin(), "it declares an entity; write the entity's text in its place"); }

  Markup& markup_;
  std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser_;
  std::string_view wrapper_;
  std::exception_ptr error_;
  size_t depth_ = 0;
  size_t cdata_ = 0;
};

Markup Markup::of_xml(std::string_view text) {
  Markup markup(text);
  XmlParser(markup).run();
  return markup;
}

}  // namespace octavo::content
