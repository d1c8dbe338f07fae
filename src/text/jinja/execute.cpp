#include "core/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {

Evaluator::~Evaluator() {
  for (const Value& value : changing_) {
    if (value.is(Kind::loop)) value.as<Loop>() = {};
    if (value.is(Kind::name_space)) value.as<Entries>().clear();
  }
}

Rendering Evaluator::run(const Block& body, const Entries& variables) {
  const ScopePointer scope = inside(nullptr);
  scope->variables = variables;
  execute(body, scope);
  return std::move(result_);
}

Evaluator::ScopePointer Evaluator::inside(const ScopePointer& outer) {
  Budget::spend(2 * kStep);
  return std::make_shared<Scope>(Scope{outer});
}

Evaluator::Flow Evaluator::execute(const Block& block, const ScopePointer& scope) {
  const Level level(depth_, kMaxRecursion);
  for (const Statement& statement : block) {
    if (const Flow flow = execute(statement, scope); flow != Flow::onward) return flow;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::execute(const Statement& statement, const ScopePointer& scope) {
  using Type = Statement::Type;
  Budget::spend(kStep);
  const size_t begin = out_->size();
  switch (statement.type) {
    case Type::branch: return run_branch(statement, scope);
    case Type::loop: return run_loop(statement, scope);
    case Type::break_loop: return Flow::break_loop;
    case Type::continue_loop: return Flow::continue_loop;
    case Type::print:
    case Type::filter: append(*out_, to_text(value_of(statement, scope))); break;
    case Type::assign: assign(statement.expressions[0], value_of(statement, scope), scope); break;
    case Type::macro:
      assign(statement.expressions[0], {Kind::macro, std::make_shared<Macro>(Macro{&statement, scope})}, scope);
      break;
    case Type::generation:
      execute(statement.blocks[0], inside(scope));
      trace(result_.generations, begin, {});
      break;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run_branch(const Statement& statement, const ScopePointer& scope) {
  size_t index = 0;
  while (index < statement.expressions.size() && !evaluate(statement.expressions[index], scope).is_true()) ++index;
  return index < statement.blocks.size() ? execute(statement.blocks[index], scope) : Flow::onward;
}

Evaluator::Flow Evaluator::run_loop(const Statement& statement, const ScopePointer& scope) {
  const Items candidates = iterate(evaluate(statement.expressions[1], scope));
  const Value variable(Kind::loop, std::make_shared<Loop>());
  changing_.push_back(variable);
  auto& loop = variable.as<Loop>();
  loop.fetch = [&, next = size_t{0}]() mutable {
    while (next < candidates.size()) {
      Budget::count_iteration();
      const Value& item = candidates[next++];
      if (const Expression& condition = statement.expressions[2]; !condition.is_left_out()) {
        const ScopePointer inner = inside(scope);
        assign(statement.expressions[0], item, inner);
        if (!evaluate(condition, inner).is_true()) continue;
      }
      loop.items.push_back(item);
      return true;
    }
    return false;
  };
  bool finished_round = false;  // Jinja runs `else` unless some round reaches the end of the body
  for (; loop.has(loop.index); ++loop.index) {
    const Flow flow = run_round(statement, variable, scope);
    if (flow == Flow::break_loop) break;
    finished_round = finished_round || flow == Flow::onward;
  }
  loop = {};
  return finished_round || statement.blocks.size() < 2 ? Flow::onward : execute(statement.blocks[1], inside(scope));
}

Evaluator::Flow Evaluator::run_round(const Statement& statement, const Value& loop, const ScopePointer& scope) {
  const ScopePointer inner = inside(scope);
  inner->variables.emplace_back(loop_name_, loop);
  assign(statement.expressions[0], Value(loop.as<Loop>().items[loop.as<Loop>().index]), inner);
  const size_t begin = out_->size();
  const Flow flow = execute(statement.blocks[0], inner);
  if (inner->subject.is_given()) trace(result_.rounds, begin, inner->subject);
  return flow;
}

Value Evaluator::value_of(const Statement& statement, const ScopePointer& scope) {
  if (!statement.blocks.empty()) scope->body = capture(statement.blocks[0], inside(scope));
  return evaluate(statement.expressions.back(), scope);
}

void Evaluator::assign(const Expression& target, const Value& value, const ScopePointer& scope) {
  Budget::spend(kStep);
  if (target.type == Expression::Type::variable) {
    if (value.is(Kind::dict) && !scope->subject.is_given()) scope->subject = value;
    return put(scope->variables, target.value, value);
  }
  if (target.type == Expression::Type::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (!owner.is(Kind::name_space)) owner.refuse("a namespace to assign in");
    return put(owner.as<Entries>(), target.value, value);
  }
  const Items parts = iterate(value);
  if (parts.size() != target.operands.size()) {
    reject("it unpacks {} values into {} names", parts.size(), target.operands.size());
  }
  for (size_t i = 0; i < parts.size(); ++i) assign(target.operands[i], parts[i], scope);
}

Value Evaluator::capture(const Block& block, const ScopePointer& scope) {
  TracedText text;
  TracedText* const outer = std::exchange(out_, &text);
  execute(block, scope);
  out_ = outer;
  return text;
}

void Evaluator::trace(std::vector<Passage>& passages, size_t begin, const Value& subject) {
  if (out_ == &result_.text && begin < out_->size()) passages.push_back({begin, out_->size(), subject});
}

Value Evaluator::call_macro(const Macro& macro, const Arguments& arguments) {
  const ScopePointer scope = inside(macro.scope.lock());
  if (!scope->outer) reject("calling a macro after the block that defined it is not supported");
  const auto parameters = std::span(macro.definition->expressions).subspan(1);
  std::vector<std::string_view> names;
  for (const Expression& parameter : parameters) names.emplace_back(parameter.value.text());
  Items values(names.size());
  arguments.bind_to(names, values);
  for (size_t i = 0; i < values.size(); ++i) {
    put(scope->variables, parameters[i].value,
        values[i].is_given() ? values[i] : evaluate(parameters[i].operands[0], scope));
  }
  return capture(macro.definition->blocks[0], scope);
}

}  // namespace octavo::jinja
