#include "fuzz/fuzz_target.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"
#include "text/utf8.h"

namespace octavo::testing {

void fuzz(std::string_view input) {
  static const jinja::Value variables = jinja::from_json(R"({
    "messages": [{"role": "system", "content": " Sois brève. "}, {"role": "user", "content": "海?\n"},
                 {"role": "assistant", "content": "<think>a</think>b",
                  "tool_calls": [{"function": {"name": "tide", "arguments": {"day": 3, "at": [1.5, null]}}}]}],
    "tools": [{"function": {"name": "tide"}}], "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>"})");
  const jinja::Limits limits{.text_bytes = 1 << 14, .iterations = 500, .work = 1 << 19};
  const jinja::Rendering result = jinja::Template(input, "input").render(variables.entries(), limits);
  if (find_invalid_utf8(result.text.bytes())) fail("the output is not UTF-8");
  for (const jinja::Passage& round : result.rounds) {
    if (round.end > result.text.size()) fail("a passage lies outside the output");
  }
}

}  // namespace octavo::testing
