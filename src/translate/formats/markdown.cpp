// cmark-gfm finds the blocks. Only the text of paragraphs, headings and tables is read.

#include <cmark-gfm-core-extensions.h>
#include <cmark-gfm.h>

#include <memory>
#include <mutex>
#include <utility>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/formats/formats.h"
#include "translate/formats/lines.h"
#include "translate/formats/markdown_inline.h"

namespace octavo::content {
namespace {

using Tree = std::unique_ptr<cmark_node, void (*)(cmark_node*)>;

Tree parse(std::string_view text) {
  static std::mutex mutex;  // its extensions change tables that all parsers share
  const std::lock_guard lock(mutex);
  cmark_gfm_core_extensions_ensure_registered();
  const std::unique_ptr<cmark_parser, void (*)(cmark_parser*)> parser(cmark_parser_new(CMARK_OPT_DEFAULT),
                                                                      cmark_parser_free);
  cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension("table"));
  cmark_parser_feed(parser.get(), text.data(), text.size());
  return {cmark_parser_finish(parser.get()), cmark_node_free};
}

std::string_view after(std::string_view text, std::string_view bytes) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}
std::string_view before(std::string_view text, std::string_view bytes) {
  return text.substr(0, text.find_last_not_of(bytes) + 1);
}

size_t front_matter_size(std::string_view text) {
  if (!text.starts_with("---") && !text.starts_with("+++")) return 0;
  const std::vector<Line> lines = lines_of(text);
  const auto last = std::find_if(lines.begin() + 1, lines.end(),
                                 [&](const Line& line) { return trim(line.text) == text.substr(0, 3); });
  const auto first = std::find_if(lines.begin() + 1, last, [](const Line& line) {
    return !trim(line.text).empty() && !line.text.starts_with('#');
  });
  // Between two rules there may be a paragraph too. A field's name has no spaces.
  const size_t sign = first == last ? std::string_view::npos : first->text.find_first_of(":=[");
  const bool has_fields =
      sign != std::string_view::npos &&
      (first == lines.begin() + 1 || trim(first->text.substr(0, sign)).find(' ') == std::string_view::npos);
  return last == lines.end() || !has_fields ? 0 : static_cast<size_t>(last->end.end() - text.begin());
}

LinkLabels labels_in(std::span<const Line> lines) {
  LinkLabels labels;
  for (const Line& line : lines) {
    const std::string_view own = after(line.text, " \t>");
    if (const size_t end = own.find("]:"); own.starts_with('[') && end != std::string_view::npos)
      labels.insert(link_label(own.substr(1, end - 1)));
  }
  return labels;
}

class MarkdownFile {
 public:
  MarkdownFile(std::string_view text, Content& content)
      : body_(text.substr(front_matter_size(text))),
        lines_(lines_of(body_)),
        labels_(labels_in(lines_)),
        content_(content),
        out_(content, Splitting::sentences, write_markdown),
        done_(text.begin()) {}

  Frame read() {
    const Tree tree = parse(body_);
    const std::unique_ptr<cmark_iter, void (*)(cmark_iter*)> nodes(cmark_iter_new(tree.get()), cmark_iter_free);
    for (cmark_event_type event = cmark_iter_next(nodes.get()); event != CMARK_EVENT_DONE;
         event = cmark_iter_next(nodes.get())) {
      if (event == CMARK_EVENT_ENTER) add_block(cmark_iter_get_node(nodes.get()), tree.get());
    }
    out_.keep({done_, body_.end()});
    return out_.finish();
  }

 private:
  void add_text(std::span<const std::string_view> lines) {
    if (lines.empty() || lines.front().begin() < done_) return;
    out_.keep({done_, lines.front().begin()});
    add_markdown_inline(lines, labels_, out_);
    done_ = lines.back().end();
  }

  void add_row(std::string_view row) {
    for (size_t start = 0, at = 0; at <= row.size(); at += at < row.size() - 1 && row[at] == '\\' ? 2 : 1) {
      if (at < row.size() && row[at] != '|') continue;
      if (const std::string_view cell = trim(row.substr(start, at - start)); !cell.empty()) add_text({&cell, 1});
      start = at + 1;
    }
  }

  void add_paragraph(const std::vector<std::string_view>& all, bool is_heading) {
    std::vector<std::string_view> lines;
    for (std::string_view line : all) {
      if (line.starts_with(":::") || line.starts_with("!!! ") || line.starts_with("??? ")) {  // an admonition's fence
        add_text(std::exchange(lines, {}));
        continue;
      }
      const size_t label = line.starts_with('[') && lines.empty() ? line.find(']') : std::string_view::npos;
      const std::string_view rest = label == std::string_view::npos ? "" : line.substr(label + 1);
      if (line.starts_with("[^") && rest.starts_with(':')) {
        line = rest.substr(1);  // a footnote
      } else if (rest.starts_with(':') || (line.starts_with("[!") && trim(rest).empty())) {
        continue;  // a link's definition, or the kind of an alert
      } else if (label == 2 && rest.starts_with(' ')) {
        line = rest;  // a task
      }
      if (is_heading && after(line, "=- ").empty()) break;
      line = trim(line);
      if (line.ends_with('\\') && !line.ends_with("\\\\")) line.remove_suffix(1);
      if (!line.empty()) lines.push_back(line);
    }
    add_text(lines);
  }

  void add_block(cmark_node* node, const cmark_node* root) {
    const std::string_view type = cmark_node_get_type_string(node);
    if (!is_one_of(type, " paragraph heading table html_block ")) return;
    cmark_node* next = cmark_node_next(node);
    // A paragraph just above a table is given no lines, and the table starts at them.
    const auto first = static_cast<size_t>(cmark_node_get_start_line(node));
    const size_t end = std::min<size_t>(cmark_node_get_end_line(node),
                                        next != nullptr && type == "heading"
                                            ? std::max<size_t>(cmark_node_get_start_line(next) - 1, first)
                                            : lines_.size());
    if (first == 0 || first > lines_.size()) return;
    std::vector<std::string_view> lines;
    for (size_t number = first; number <= std::max(std::min(end, lines_.size()), first); ++number) {
      const std::string_view line = lines_[number - 1].text;
      lines.push_back(number == first ? line.substr(character_start(line, cmark_node_get_start_column(node) - 1))
                                      : after(line, " \t>"));
    }
    if (type == "table") {
      for (const std::string_view row : lines) add_row(row);
    } else if (type == "html_block") {
      if (cmark_node_parent(node) == root) add_html({lines.front().begin(), lines.back().end()});
    } else if (type == "heading" && lines.front().starts_with('#')) {
      const std::string_view title = trim(after(lines.front(), "#"));
      const std::string_view open = before(title, "#");
      add_paragraph({open.ends_with(' ') ? open : title}, false);
    } else {
      add_paragraph(lines, type == "heading");
    }
  }

  void add_html(std::string_view html) {
    if (html.begin() < done_ || html.starts_with("<!")) return;
    out_.keep({done_, html.begin()});
    out_.keep(read_html(html, {}, content_));
    done_ = html.end();
  }

  std::string_view body_;
  std::vector<Line> lines_;
  LinkLabels labels_;
  Content& content_;
  FrameBuilder out_;
  const char* done_;
};

}  // namespace

Frame read_markdown(std::string_view text, Content& content) { return MarkdownFile(text, content).read(); }

}  // namespace octavo::content
