#include "translate/engine/documents.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/error.h"
#include "core/log.h"
#include "data/files/text_decoder.h"
#include "text/characters.h"
#include "translate/formats/frame_builder.h"
#include "translate/formats/po.h"

namespace octavo {
namespace {

using content::Content;
using content::Frame;

constexpr std::string_view kOffice = " .docx .pptx .xlsx ";
constexpr std::string_view kHtml = " .html .htm ";
constexpr std::string_view kMarkdown = " .md .markdown ";
constexpr std::string_view kXliff = " .xlf .xliff ";
constexpr std::string_view kPo = " .po .pot ";
constexpr std::string_view kText = " .txt .text ";
constexpr std::array<std::string_view, 9> kFormats{" .docx ", " .pptx ", " .xlsx ", " .srt ", kHtml,
                                                   kMarkdown, kXliff,    kPo,       kText};
constexpr std::string_view kMark = "\ufeff";

std::string suffix_of(std::string_view name) { return lower_case(std::filesystem::path(name).extension()); }

/// Its entry of kFormats, or nothing.
std::string_view format_named(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kFormats, [&](auto suffixes) { return is_one_of(suffix_of(name), suffixes); });
  return found == kFormats.end() ? "" : *found;
}

/// HTML's first <meta> that names an encoding, or nothing.
std::string_view charset_tag(std::string_view html) {
  constexpr size_t kHeadBytes = 2048;
  const std::string head = lower_case(std::string(html.substr(0, kHeadBytes)));
  for (size_t at = head.find("<meta"); at != std::string::npos; at = head.find("<meta", at + 1)) {
    const std::string_view tag = std::string_view(head).substr(at, head.find('>', at) - at);
    const auto has = [&](std::string_view part) { return tag.find(part) != std::string_view::npos; };
    if (has("charset=") && (has("http-equiv") || !has("content="))) return html.substr(at, tag.size());
  }
  return {};
}

/// A part of `text`, or nothing.
std::string_view declared_encoding(std::string_view text, std::string_view suffix) {
  std::string_view declaration;
  if (is_one_of(suffix, kHtml)) declaration = charset_tag(text);
  if (is_one_of(suffix, kXliff) && text.starts_with("<?xml")) declaration = text.substr(0, text.find('>'));
  if (const size_t at = is_one_of(suffix, kPo) ? text.find("\"Content-Type:") : std::string_view::npos;
      at != std::string_view::npos)
    declaration = text.substr(at, text.find("\\n", at) - at);
  const std::string_view key = is_one_of(suffix, kXliff) ? "encoding=" : "charset=";
  const size_t at = lower_case(std::string(declaration)).find(key);
  if (at == std::string_view::npos) return {};
  std::string_view value = declaration.substr(at + key.size());
  value.remove_prefix(value.starts_with('"') || value.starts_with('\'') ? 1 : 0);
  return value.substr(0, value.find_first_of("\"'\\ ;/>\r\n"));
}

[[noreturn]] void refuse_pdf(std::string_view name) {
  reject("{} is a PDF, which cannot be translated; translate the file that it was made from", name);
}

Frame read_in_format(std::string_view suffix, std::string_view text, const DocumentOptions& options, Content& content) {
  if (is_one_of(suffix, kHtml)) return content::read_html(text, options.tags, content);
  if (is_one_of(suffix, kMarkdown)) return content::read_markdown(text, content);
  if (is_one_of(suffix, kXliff)) return content::read_xliff(text, options.language, content);
  if (is_one_of(suffix, kPo)) return content::read_po(text, options.language, content);
  if (suffix == ".srt") return content::read_subtitles(text, content);
  content::FrameBuilder out(content, Splitting::sentences, {});
  out.add_text(text, text);
  return out.finish();
}

Content read_text_document(std::string_view name, std::string_view bytes, const DocumentOptions& options) {
  const std::string suffix = suffix_of(name);
  const auto is_legacy = [](std::string_view own) {
    return !own.empty() && !lower_case(std::string(own)).starts_with("utf");
  };
  const std::string declared =
      is_one_of(suffix, kPo) ? content::po_charset(bytes) : std::string(declared_encoding(bytes, suffix));
  std::string text =
      decode_text(bytes, options.encoding.empty() && is_legacy(declared) ? declared : options.encoding, name);
  if (const std::string_view own = declared_encoding(text, suffix);
      !own.empty() && lower_case(std::string(own)) != "utf-8")
    text.replace(static_cast<size_t>(own.data() - text.data()), own.size(), "UTF-8");
  try {
    Content content;
    // The mark also tells readers that a text is no longer in UTF-16. gettext takes none.
    const bool has_mark = bytes.starts_with(kMark) || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
    Frame whole = Frame::of(has_mark && !is_one_of(suffix, kPo) ? kMark : "");
    whole.append(read_in_format(suffix, text, options, content));
    content.parts.push_back(std::move(whole));
    return content;
  } catch (const InputError& error) {
    reject("{}, {}", name, error.what());
  }
}

Content read_office_document(std::string_view name, std::string bytes) {
  try {
    return content::read_office(std::move(bytes));
  } catch (const InputError& error) {
    reject("{}: {}", name, error.what());
  }
}

Content read_from_disk(const std::filesystem::path& document, const std::filesystem::path& result,
                       const DocumentOptions& options) {
  std::error_code absent;
  check_document_name(document.string());
  if (std::filesystem::equivalent(document, result, absent))
    reject("{} is the document itself; write the translation to another file", result.string());
  if (format_named(result.string()).empty() ? suffix_of(result.string()) == ".pdf"
                                            : !have_one_format(document.string(), result.string())) {
    reject("{} is named as another format, but a translation keeps its document's; end the name in {}", result.string(),
           suffix_of(document.string()));
  }
  if (const uintmax_t size = std::filesystem::file_size(document, absent); !absent && size > kMostDocumentBytes)
    reject("{} is over {}; divide it", document.string(), format_bytes(kMostDocumentBytes));
  return read_document(document.string(), read_file(document), options);
}

}  // namespace

DocumentFiles::DocumentFiles(const std::filesystem::path& document, const std::filesystem::path& result,
                             const DocumentOptions& options)
    : content(read_from_disk(document, result, options)), out(result) {}

void check_document_name(std::string_view name) {
  if (suffix_of(name) == ".pdf") refuse_pdf(name);
  if (!format_named(name).empty()) return;
  reject("{} is in no format that can be translated; use .txt, .html, .md, .docx, .pptx, .xlsx, .srt, .xlf or .po",
         name);
}

bool have_one_format(std::string_view name, std::string_view other) {
  return format_named(name) == format_named(other);
}

Content read_document(std::string_view name, std::string bytes, const DocumentOptions& options) {
  check_document_name(name);
  if (bytes.starts_with("%PDF-")) refuse_pdf(name);
  const bool is_office = is_one_of(suffix_of(name), kOffice);
  // cmark and the other readers need many times a text's size.
  if (!is_office && bytes.size() > 4 * kMostDocumentText)
    reject("{} is over {}; divide it", name, format_bytes(4 * kMostDocumentText));
  Content content = is_office ? read_office_document(name, std::move(bytes)) : read_text_document(name, bytes, options);
  content.is_document = true;
  size_t text = 0;
  for (const Content::Unit& unit : content.units()) text += unit.passage.text.size();
  if (text > kMostDocumentText) reject("{} has over {} of text; divide it", name, format_bytes(kMostDocumentText));
  return content;
}

}  // namespace octavo
