#pragma once

// The grammar of an answer: its reasoning, and then its calls or its formatted content.

#include <map>

#include "text/chat/call_syntax.h"
#include "text/grammar/grammar.h"
#include "text/grammar/structure.h"

namespace octavo {

/// What must hold of an answer's calls.
struct CallRules {
  const TemplateCalls* calls = nullptr;
  std::map<std::string, std::string> strict_schemas;  ///< by the tool's name, from `enforceable_schema`
  bool is_required = false;
  bool streams = false;  ///< so a call must be valid once it has opened
};

/// Of text that goes on from a prompt. Null if it may be any.
std::shared_ptr<const Grammar> grammar_of(const OutputFormat& format);

/// Null if nothing needs constraining. Notes in `syntax` which calls the grammar vouches for.
std::shared_ptr<const Grammar> answer_grammar(const OutputFormat& format, const CallRules& rules, AnswerSyntax& syntax);

}  // namespace octavo
