#include "text/nfc.h"

#include "text/normal_form.h"

namespace octavo {

std::string to_nfc(std::string_view text) {
  constexpr NormalForm kForm{.composed = true};
  std::string result;
  while (!text.empty()) {
    const std::string_view segment = first_unsettled_segment(text, kForm);
    const auto settled = static_cast<size_t>(segment.data() - text.data());
    result.append(text.substr(0, settled)).append(to_normal_form(segment, kForm));
    text.remove_prefix(settled + segment.size());
  }
  return result;
}

}  // namespace octavo
