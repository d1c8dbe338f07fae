// What a client uploads: a multipart form, or a glossary's entries.

#include "data/formats/term_table.h"
#include "fuzz/fuzz_target.h"
#include "serve/http/multipart.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::testing {

void fuzz(std::string_view input) {
  const std::string_view type = take_until(input, '\n');
  if (type.size() == 1 && !find_invalid_utf8(input)) {
    const content::Glossary glossary(parse_terms(input, type == "," ? ',' : '\t'));
    return;
  }
  for (const serve::FormPart& part : serve::read_multipart(type, input)) {
    if (!part.content.empty() && (part.content.begin() < input.begin() || part.content.end() > input.end()))
      fail("a part lies outside the body");
  }
}

}  // namespace octavo::testing
