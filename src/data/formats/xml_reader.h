#pragma once

#include <expat.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "data/files/text_reader.h"

namespace octavo {

/// Streams an XML file to a subclass. It opens no other file, and bounds nesting, tags and entities.
class XmlReader {
 public:
  /// `encoding` is for a file that declares none but a form of Unicode.
  XmlReader(const std::filesystem::path& path, std::string_view encoding);
  XmlReader(const XmlReader&) = delete;
  XmlReader& operator=(const XmlReader&) = delete;
  virtual ~XmlReader() = default;

  /// Parses the next block. False if there was none. Malformed XML is an InputError that names the line.
  bool advance();

 protected:
  /// `attributes` are names and values in turn, and then null.
  virtual void on_start(std::string_view element, const char** attributes) = 0;
  virtual void on_end(std::string_view element) = 0;
  virtual void on_text(std::string_view text) = 0;
  /// For an entity whose text is in another file.
  virtual void on_missing_entity(std::string_view name) = 0;

  /// Empty if there is none.
  static std::string_view attribute(const char** attributes, std::string_view name);

  int64_t line() const;
  /// Of the element that holds the current position, or that starts or ends there. The root's is 1.
  size_t depth() const { return depth_; }
  [[noreturn]] void refuse(std::string_view cause_and_remedy) const;

 private:
  void set_handlers();
  /// Keeps exceptions from crossing the library.
  template <class Handler>
  static void guarded(void* reader, const Handler& handler);

  std::string name_;
  TextReader reader_;
  std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser_{nullptr, XML_ParserFree};
  std::exception_ptr error_;
  size_t depth_ = 0;
  size_t bytes_since_event_ = 0;
  bool at_end_ = false;
};

}  // namespace octavo
