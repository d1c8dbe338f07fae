#pragma once

// Jinja, as transformers sets it up for chat templates.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace octavo::jinja {

struct Statement;

/// Bytes of the output.
struct Passage {
  size_t begin = 0;
  size_t end = 0;
  Value subject;
};

/// The text, and where its parts came from. Those that pass through a macro or a variable are not traced.
struct Rendering {
  TracedText text;
  /// Each round of a loop that wrote something about a dict: its item, or else the first dict that it named with `set`.
  std::vector<Passage> rounds;
  std::vector<Passage> generations;  ///< each `generation` block
};

/// A parsed template. Threads may share it. Whatever goes wrong is an InputError with its name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  Rendering render(const Entries& variables, const Limits& limits = {}) const;

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace octavo::jinja
