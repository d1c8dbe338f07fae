#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// Markup that is safe to put in a page. Any string that becomes one is escaped, so text stays text.
class Html {
 public:
  using Attributes = std::initializer_list<std::pair<std::string_view, std::string>>;

  Html() = default;
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}

  /// For markup of our own.
  static Html trusted(std::string_view markup);

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return first += second; }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

Html element(std::string_view tag, const Html& content, Html::Attributes attributes = {});

/// The first row is the header.
Html table(const std::vector<std::vector<Html>>& rows, const std::string& kind);

}  // namespace octavo
