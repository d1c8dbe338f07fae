#pragma once

#include <string>

#include "io/file.h"
#include "translate/formats/formats.h"

namespace octavo {

constexpr size_t kMostDocumentBytes = size_t{128} << 20;
/// Of the text to translate.
constexpr size_t kMostDocumentText = size_t{4} << 20;

struct DocumentOptions {
  std::string language;  ///< of the translation, for the formats that name it
  std::string encoding;  ///< see TextDecoder; the result is always UTF-8
  content::TagOptions tags;
};

/// Refuses a name whose suffix is that of no format.
void check_document_name(std::string_view name);

/// By their suffixes, as .pot and .po have.
bool have_one_format(std::string_view name, std::string_view other);

/// The name tells the format, and starts each error.
content::Content read_document(std::string_view name, std::string bytes, const DocumentOptions& options);

/// A document on the disk, and the file for its translation, which must be another.
struct DocumentFiles {
  DocumentFiles(const std::filesystem::path& document, const std::filesystem::path& result,
                const DocumentOptions& options);

  content::Content content;
  OutputFile out;
};

}  // namespace octavo
