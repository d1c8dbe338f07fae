#include "compare/report/html.h"

#include <fmt/core.h>

#include "text/utf8.h"

namespace octavo {

Html::Html(const std::string& text) {
  for (const char letter : replace_invalid_utf8(text)) {
    switch (letter) {
      case '&': markup_ += "&amp;"; break;
      case '<': markup_ += "&lt;"; break;
      case '>': markup_ += "&gt;"; break;
      case '"': markup_ += "&quot;"; break;
      case '\0': markup_ += "\uFFFD"; break;
      default: markup_ += letter;
    }
  }
}

Html Html::trusted(std::string_view markup) {
  Html html;
  html.markup_ = markup;
  return html;
}

Html element(std::string_view tag, const Html& content, Html::Attributes attributes) {
  std::string opening;
  for (const auto& [name, value] : attributes) opening += fmt::format(R"( {}="{}")", name, Html(value).markup());
  return Html::trusted(fmt::format("<{0}{1}>{2}</{0}>", tag, opening, content.markup()));
}

Html table(const std::vector<std::vector<Html>>& rows, const std::string& kind) {
  Html body;
  for (const std::vector<Html>& row : rows) {
    Html cells;
    for (const Html& cell : row) cells += element(&row == &rows.front() ? "th" : "td", cell);
    body += element("tr", cells);
  }
  return element("div", element("table", body, {{"class", kind}}), {{"class", "scroll"}});
}

}  // namespace octavo
