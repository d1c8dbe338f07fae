#include <nlohmann/json.hpp>

#include <array>

#include "fuzz/fuzz_target.h"
#include "text/chat/answer_reader.h"
#include "text/utf8.h"

namespace octavo::testing {
namespace {

/// The reasoning, the content and the calls.
std::array<std::string, 3> read_in_pieces(const AnswerSyntax& syntax, std::string_view text, size_t step) {
  AnswerReader reader(syntax);
  std::array<std::string, 3> joined;
  for (bool is_last = false; !is_last;) {
    is_last = text.empty();
    const std::string_view piece = text.substr(0, character_start(text, step));
    text.remove_prefix(piece.size());
    for (const AnswerPart& part : reader.add(piece, is_last)) {
      if (find_invalid_utf8(part.text)) fail("a part is not UTF-8");
      if (part.kind == AnswerPart::Kind::call && !nlohmann::json::parse(part.text).is_object()) {
        fail("a call's arguments are no object");
      }
      joined.at(static_cast<size_t>(part.kind)) += part.name + part.text;
    }
  }
  return joined;
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string text = replace_invalid_utf8(input);
  for (const CallSyntax& calls :
       {CallSyntax{"<c>\n", "\n</c>\n<c>\n", "\n</c>", "arguments"}, CallSyntax{"[C] [", ", ", "]", "arguments"},
        CallSyntax{"", "", "", "parameters"}, CallSyntax{"[C]", "[C]", "", "", "[I]", "[A]"},
        CallSyntax{"<function=", "</function><function=", "</function>", "", ">\n", "", "</function>"}}) {
    AnswerSyntax syntax{.reasoning = {"<think>", "</think>"}, .calls = calls, .tools = {"f"}};
    syntax.parameters.try_emplace("f", R"({"properties": {"s": {"type": "string"}}})", false, "f");
    if (read_in_pieces(syntax, text, 4) != read_in_pieces(syntax, text, text.size())) {
      fail("the parts depend on how the text is cut");
    }
  }
}

}  // namespace octavo::testing
