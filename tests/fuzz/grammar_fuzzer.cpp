#include <nlohmann/json.hpp>

#include "core/random.h"
#include "fuzz/fuzz_target.h"
#include "text/grammar/grammar.h"
#include "text/grammar/structure.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

bool is_json(const std::string& text) {
  try {
    return !nlohmann::json::parse(text).is_discarded();
  } catch (const nlohmann::json::out_of_range&) {
    return true;  // JSON itself sets no bound on a number
  } catch (const nlohmann::json::parse_error&) {
    return false;
  }
}

}  // namespace

/// Takes a schema or else a pattern, and writes a random output under it.
void fuzz(std::string_view input) {
  constexpr int kMostTokens = 24;
  static const Tokenizer tokenizer = train_bpe(std::vector<std::string>{R"({"a": "ab", "b": [true, 10]})"}, 270);
  const auto size = static_cast<int32_t>(tokenizer.size());
  const int32_t end = size;
  const bool is_schema = input.starts_with('{');
  const Grammar grammar(
      {structure::of({is_schema ? OutputFormat::Kind::json_schema : OutputFormat::Kind::regex, std::string(input)})});
  grammar.compile(GrammarCompiler([] { return tokenizer; }, size + 1));
  GrammarMatcher matcher(grammar, {end});
  std::vector<uint32_t> mask(size / 32 + 1);
  std::string text;
  for (int step = 0; step < kMostTokens && matcher.fill_mask(mask); ++step) {
    std::vector<int32_t> allowed;
    for (int32_t id = 0; id <= end; ++id) {
      if ((mask[id / 32] >> id % 32 & 1) != 0) allowed.push_back(id);
    }
    if (is_schema && allowed.back() == end && !is_json(text)) fail("{} may end, and is no JSON", text);
    const int32_t id = allowed[random_bits(input.size(), step) % allowed.size()];
    if (id == end) return;
    if (!matcher.accept(id)) fail("a token that the mask allows is refused after {}", text);
    text += tokenizer.token_text(id);
  }
}

}  // namespace octavo::testing
