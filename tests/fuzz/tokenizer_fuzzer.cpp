#include "fuzz/fuzz_target.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::testing {

void fuzz(std::string_view input) {
  constexpr std::string_view kText = "ab <s> a  b\n<m>  é海 e\u0301 ▁a 12 b<m>\n a's <s>\t bb";
  const Tokenizer tokenizer = Tokenizer::from_json(std::string(input), "input");
  const std::vector<int32_t> whole = tokenizer.encode(kText);
  tokenizer.decode(whole);
  const TracedText inserted(std::string(kText.substr(4, 15)), 0);
  tokenizer.encode_traced(TracedText(std::string(kText.substr(0, 4))).append(inserted).append(kText.substr(19)));
  for (size_t cut = tokenizer.last_cut(kText); cut > 0; cut = tokenizer.last_cut(kText.substr(0, cut))) {
    std::vector<int32_t> ids = tokenizer.encode(kText.substr(0, cut));
    for (const int32_t id : tokenizer.encode(kText.substr(cut), {.after_cut = true})) ids.push_back(id);
    if (ids != whole) fail("a cut at byte {} changes the ids", cut);
  }
}

}  // namespace octavo::testing
