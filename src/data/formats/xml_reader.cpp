#include "data/formats/xml_reader.h"

#include <new>

#include "data/formats/names.h"
#include "data/formats/record.h"

namespace octavo {
namespace {

constexpr size_t kLongestDeclaration = 256;
constexpr size_t kMaxTagBytes = size_t{4} << 20;
constexpr size_t kMaxEntityBytes = 256;

/// Editors save a file in another form of Unicode and leave its declaration, so that counts only for other encodings.
std::string encoding_of(const std::filesystem::path& path, std::string_view named) {
  std::string start(kLongestDeclaration, '\0');
  start.resize(ByteReader(path).read(start));
  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(XML_ParserCreate("UTF-8"), XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  std::string declared;
  XML_SetUserData(parser.get(), &declared);
  XML_SetXmlDeclHandler(parser.get(), [](void* found, const char* /*version*/, const char* encoding, int /*alone*/) {
    if (encoding != nullptr) *static_cast<std::string*>(found) = encoding;
  });
  XML_Parse(parser.get(), start.data(), static_cast<int>(start.size()), 0);
  if (declared.empty() || fold_name(declared).starts_with("utf")) return std::string(named);
  try {
    const TextDecoder known(declared);
  } catch (const InputError& error) {
    reject("{}, line 1: {}", path.string(), error.what());
  }
  return declared;
}

}  // namespace

XmlReader::XmlReader(const std::filesystem::path& path, std::string_view encoding)
    : name_(path), reader_(path, 0, encoding_of(path, encoding)) {
  parser_.reset(XML_ParserCreate("UTF-8"));
  if (!parser_) throw std::bad_alloc();
  set_handlers();
}

template <class Handler>
void XmlReader::guarded(void* reader, const Handler& handler) {
  XmlReader& self = *static_cast<XmlReader*>(reader);
  if (self.error_) return;
  self.bytes_since_event_ = 0;
  try {
    handler(self);
  } catch (...) {
    self.error_ = std::current_exception();
    XML_StopParser(self.parser_.get(), XML_FALSE);
  }
}

void XmlReader::set_handlers() {
  XML_Parser parser = parser_.get();
  XML_SetUserData(parser, this);
  XML_SetStartElementHandler(parser, [](void* reader, const char* element, const char** attributes) {
    guarded(reader, [&](XmlReader& self) {
      if (++self.depth_ > kMaxRowDepth)
        self.refuse(fmt::format("the XML is nested more than {} deep; flatten it", kMaxRowDepth));
      self.on_start(element, attributes);
    });
  });
  XML_SetEndElementHandler(parser, [](void* reader, const char* element) {
    guarded(reader, [&](XmlReader& self) {
      self.on_end(element);
      --self.depth_;
    });
  });
  XML_SetCharacterDataHandler(parser, [](void* reader, const char* text, int length) {
    guarded(reader, [&](XmlReader& self) { self.on_text({text, static_cast<size_t>(length)}); });
  });
  XML_SetSkippedEntityHandler(parser, [](void* reader, const char* name, int /*is_parameter*/) {
    guarded(reader, [&](XmlReader& self) { self.on_missing_entity(name); });
  });
  XML_SetEntityDeclHandler(
      parser, [](void* reader, const char* name, int is_parameter, const char* value, int length, auto...) {
        guarded(reader, [&](XmlReader& self) {
          const std::string_view text(value, value == nullptr ? 0 : length);
          if (is_parameter != 0 ||
              (value != nullptr && text.size() <= kMaxEntityBytes && text.find_first_of("&<") == text.npos))
            return;
          self.refuse(fmt::format(
              "the entity {} is not plain text of at most {} bytes in this file; write its text in its place",
              quote(name), kMaxEntityBytes));
        });
      });
}

bool XmlReader::advance() {
  if (at_end_) return false;
  std::string block;
  reader_.read(block);
  at_end_ = block.empty();
  bytes_since_event_ += block.size();
  const XML_Status status = XML_Parse(parser_.get(), block.data(), static_cast<int>(block.size()), at_end_ ? 1 : 0);
  if (error_) std::rethrow_exception(error_);
  const XML_Error code = XML_GetErrorCode(parser_.get());
  if (status != XML_STATUS_OK) {
    refuse(fmt::format("invalid XML ({}); repair the file, or export it again",
                       at_end_ ? "it ends early" : XML_ErrorString(code)));
  }
  if (bytes_since_event_ > kMaxTagBytes) {
    refuse(fmt::format("a tag or comment is longer than {} MiB; close or remove it", kMaxTagBytes >> 20));
  }
  return true;
}

std::string_view XmlReader::attribute(const char** attributes, std::string_view name) {
  for (; *attributes != nullptr; attributes += 2) {
    if (name == attributes[0]) return attributes[1];
  }
  return "";
}

int64_t XmlReader::line() const { return static_cast<int64_t>(XML_GetCurrentLineNumber(parser_.get())); }

void XmlReader::refuse(std::string_view cause_and_remedy) const {
  reject("{}, line {}: {}", name_, line(), cause_and_remedy);
}

}  // namespace octavo
