#pragma once

#include "serve/deepl/deepl.h"
#include "serve/fields.h"

namespace octavo::serve {

std::unique_ptr<Body> read_body(const DeeplCall& call);

/// The parameters that texts and documents share.
TranslateOptions read_options(const DeeplCall& call, Fields& fields);
/// Those of texts alone.
void read_text_options(Fields& fields, TranslateOptions& options);

/// As glossaries have it: in lower case, with no region.
LanguagePair glossary_pair(const LanguagePair& pair);
/// "EN" for `en-gb`.
std::string source_code(const std::string& code);

}  // namespace octavo::serve
