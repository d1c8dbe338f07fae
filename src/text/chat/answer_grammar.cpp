#include "text/chat/answer_grammar.h"

#include <fmt/core.h>

#include <set>

#include "text/characters.h"

namespace octavo {
namespace {

using structure::Part;

/// Some markup is empty, which XGrammar's texts cannot be.
void add_text(std::vector<Part>& parts, std::string_view text) {
  if (!text.empty()) parts.push_back(structure::text(text));
}

class CallGrammar {
 public:
  CallGrammar(const CallRules& rules, const AnswerSyntax& syntax) : rules_(rules), syntax_(syntax) {}

  /// The texts after which a call is certain. They go up to the arguments, so that a model which only speaks of a call,
  /// or names an unknown tool, is not forced into one.
  std::vector<CallTrigger> triggers() const {
    const CallSyntax& calls = syntax_.calls;
    std::vector<CallTrigger> all;
    for (const std::string& name : syntax_.tools) {
      std::set<std::string> texts;
      if (calls.arguments_key.empty()) {
        texts.insert(std::string(trim_start(calls.opening)) + head_of(name));
        const std::string_view separator =
            trim_start(std::string_view(calls.separator).substr(calls.after_tags.size()));
        if (!separator.empty()) texts.insert(std::string(separator) + head_of(name));
        // Where the separator ends in the opening, that one trigger does for both.
        if (calls.separator.size() > calls.opening.size() && calls.separator.ends_with(trim_start(calls.opening)))
          texts = {std::string(trim_start(calls.opening)) + head_of(name)};
      } else {
        // Where markup opens every call, an object without it is only text.
        const std::string_view opening =
            calls.separator.ends_with(trim_start(calls.opening)) ? trim_start(calls.opening) : "";
        for (const std::string_view before : {opening, trim(opening)}) {
          texts.insert(std::string(before) + head_of(name));
          texts.insert(fmt::format(R"({}{{"name":"{}","{}":)", before, name, calls.arguments_key));
        }
      }
      for (const std::string& text : texts) all.push_back({text, name});
    }
    return all;
  }

  Part within_text() const {
    std::vector<std::pair<std::string, Part>> rules;
    for (const auto& [text, name] : triggers()) rules.emplace_back(text, after_trigger(name));
    Part answer = structure::text_with_triggers(rules);
    const auto& [opening, closing] = syntax_.reasoning;
    if (opening.empty() || syntax_.start == AnswerSyntax::Start::content) return answer;
    // Reasoning is free, and may end the answer.
    Part reasoned = structure::one_of(
        {structure::text_without(closing), structure::in_turn({structure::text_through(closing), answer})});
    if (syntax_.start == AnswerSyntax::Start::reasoning) return reasoned;
    return structure::one_of(
        {structure::in_turn({structure::pattern("[ \\n]{0,4}"), structure::text(opening), reasoned}),
         structure::text_with_triggers(rules, opening)});
  }

  /// Nothing but calls, less what the prompt has of the first.
  Part alone() const {
    const CallSyntax& calls = syntax_.calls;
    std::vector<Part> parts{any_call(calls.opening, syntax_.begun.size())};
    if (!syntax_.ends_at_call) parts.push_back(structure::any_number_of(any_call(calls.separator, 0)));
    add_text(parts, calls.closing);
    return structure::in_turn(parts);
  }

 private:
  std::string head_of(const std::string& name) const { return rules_.calls->head_of_call(name); }

  Part after_head(const std::string& name) const {
    const CallSyntax& calls = syntax_.calls;
    if (!calls.after_tags.empty()) return syntax_.parameters.at(name).grammar();
    const auto strict = rules_.strict_schemas.find(name);
    std::vector<Part> parts;
    if (!calls.after_id.empty()) parts = {structure::pattern("[a-zA-Z0-9]{1,32}"), structure::text(calls.after_id)};
    parts.push_back(structure::pattern(" ?"));
    parts.push_back(strict != rules_.strict_schemas.end() ? structure::json(strict->second) : structure::any_object());
    if (!calls.arguments_key.empty())  // Mistral's calls end in an id
      parts.push_back(structure::pattern(R"((, ?"id": ?"[a-zA-Z0-9]{1,32}")?[ \n]?\})"));
    return structure::in_turn(parts);
  }

  /// Tags have no bracket to end them, so the markup that does is constrained too.
  Part after_trigger(const std::string& name) const {
    std::vector<Part> parts{after_head(name)};
    add_text(parts, syntax_.calls.after_tags);
    return parts.size() > 1 ? structure::in_turn(parts) : parts.front();
  }

  Part any_call(const std::string& before, size_t begun) const {
    std::vector<Part> each;
    for (const std::string& name : syntax_.tools) {
      std::vector<Part> parts;
      add_text(parts, (before + head_of(name)).substr(begun));
      parts.push_back(after_head(name));
      each.push_back(structure::in_turn(parts));
    }
    return structure::one_of(each);
  }

  const CallRules& rules_;
  const AnswerSyntax& syntax_;
};

Part after_reasoning(const AnswerSyntax& syntax, const Part& answer) {
  const ReasoningTags& tags = syntax.reasoning;
  if (tags.opening.empty() || syntax.start == AnswerSyntax::Start::content) return answer;
  const Part rest = structure::in_turn({structure::text_through(tags.closing), structure::pattern("\\n{0,2}")});
  if (syntax.start == AnswerSyntax::Start::reasoning) return structure::in_turn({rest, answer});
  return structure::in_turn({structure::optional(structure::in_turn({structure::text(tags.opening), rest})), answer});
}

}  // namespace

std::shared_ptr<const Grammar> grammar_of(const OutputFormat& format) {
  return format ? std::make_shared<Grammar>(GrammarSpec{structure::of(format)}) : nullptr;
}

std::shared_ptr<const Grammar> answer_grammar(const OutputFormat& format, const CallRules& rules,
                                              AnswerSyntax& syntax) {
  const bool has_tools = !syntax.tools.empty();
  const bool is_open = !format && !rules.is_required;
  if (is_open && (!has_tools || (!rules.streams && rules.strict_schemas.empty()))) return nullptr;
  const CallGrammar calls(rules, syntax);
  syntax.triggers = calls.triggers();
  syntax.streams_calls = rules.streams;
  syntax.strict_schemas = rules.strict_schemas;
  std::vector<Part> answers;
  if (format) answers.push_back(structure::of(format));  // which checks it, even where only calls can come
  if (rules.is_required) answers.clear();
  if (has_tools && !is_open) answers.push_back(calls.alone());
  Part whole = is_open ? calls.within_text() : after_reasoning(syntax, structure::one_of(answers));
  return std::make_shared<Grammar>(GrammarSpec{std::move(whole), syntax.markup_tokens, is_open});
}

}  // namespace octavo
