#include "translate/guidance.h"

#include <fmt/core.h>

#include "text/characters.h"
#include "text/nfc.h"

namespace octavo {

Cues Guidance::cues() const {
  return (formality == Formality::usual ? 0 : kFormalityCue) | (trim(context).empty() ? 0 : kContextCue) |
         (terms.empty() ? 0 : kTermsCue);
}

Guidance Guidance::only(Cues kept) const {
  Guidance result;
  if ((kept & kFormalityCue) != 0) result.formality = formality;
  if ((kept & kContextCue) != 0) result.context = context;
  if ((kept & kTermsCue) != 0) result.terms = terms;
  return result;
}

std::string Guidance::text() const {
  std::string lines;
  if (!trim(context).empty()) lines = fmt::format("Context, which is not to be translated:\n{}\n\n", trim(context));
  if (formality == Formality::more) lines += "Use formal, polite forms of address.\n";
  if (formality == Formality::less) lines += "Use informal, familiar forms of address.\n";
  for (const content::Term& term : terms) lines += fmt::format("Term: {} = {}\n", term.source, term.target);
  return to_nfc(lines);
}

}  // namespace octavo
