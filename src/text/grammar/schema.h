#pragma once

// XGrammar passes over some of what a schema asks. This leaves only what it enforces in full.

#include "text/grammar/pattern.h"

namespace octavo {

constexpr size_t kMostSchemaBytes = size_t{64} << 10;

/// A JSON schema whose every output under XGrammar is valid under this one. Refuses by its place what is invalid, too
/// large or not enforceable. `what` names it in a message.
std::string enforceable_schema(std::string_view schema, std::string_view what, StateBudget& budget);

}  // namespace octavo
