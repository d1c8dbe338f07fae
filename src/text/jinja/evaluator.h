#pragma once

#include <cstdint>
#include <vector>

#include "text/jinja/arguments.h"
#include "text/jinja/syntax.h"
#include "text/jinja/template.h"

namespace octavo::jinja {

/// One rendering. Its statements are in execute.cpp, and its expressions in evaluate.cpp.
class Evaluator {
 public:
  /// `line` follows the work, so that it tells where an error arose.
  explicit Evaluator(int& line) : line_(line) {}
  ~Evaluator();
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  Rendering run(const Block& body, const Entries& variables);

 private:
  enum class Flow : uint8_t { onward, break_loop, continue_loop };

  /// The variables of the template, of one round of a loop, or of one call.
  struct Scope {
    std::shared_ptr<Scope> outer;
    Entries variables;
    Value subject;  ///< of a Passage
    Value body;     ///< the text of a block, for its filters
  };
  using ScopePointer = std::shared_ptr<Scope>;

  struct Macro {
    const Statement* definition;
    std::weak_ptr<Scope> scope;  ///< which holds the macro in turn
  };

  static ScopePointer inside(const ScopePointer& outer);

  Flow execute(const Block& block, const ScopePointer& scope);
  Flow execute(const Statement& statement, const ScopePointer& scope);
  Flow run_branch(const Statement& statement, const ScopePointer& scope);
  Flow run_loop(const Statement& statement, const ScopePointer& scope);
  Flow run_round(const Statement& statement, const Value& loop, const ScopePointer& scope);
  /// The statement's last expression, which may filter the text of its body.
  Value value_of(const Statement& statement, const ScopePointer& scope);
  void assign(const Expression& target, const Value& value, const ScopePointer& scope);
  Value capture(const Block& block, const ScopePointer& scope);
  void trace(std::vector<Passage>& passages, size_t begin, const Value& subject);
  Value call_macro(const Macro& macro, const Arguments& arguments);

  Value evaluate(const Expression& expression, const ScopePointer& scope);
  Value evaluate_collection(const Expression& expression, const ScopePointer& scope);
  Value evaluate_operators(const Expression& expression, const ScopePointer& scope);
  Value evaluate_access(const Expression& expression, const ScopePointer& scope);
  Value evaluate_call(const Expression& expression, const ScopePointer& scope);
  static Value look_up(const Value& name, const Scope* scope);

  int& line_;
  int depth_ = 0;
  Value loop_name_ = "loop";
  Rendering result_;
  TracedText* out_ = &result_.text;
  Items changing_;  ///< every namespace and loop, which could otherwise hold each other for ever
};

}  // namespace octavo::jinja
