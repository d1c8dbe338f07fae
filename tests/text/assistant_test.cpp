#include "text/chat/assistant.h"

#include "io/helpers.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

constexpr const char* kTwoTools = R"([{"function": {"name": "tide"}}, {"function": {"name": "moon"}}])";

/// How a template writes `calls`, as the published ones of these families do.
constexpr const char* kTaggedCalls =
    "{% for c in calls %}{{ '\n' if not loop.first }}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}";
constexpr const char* kListedCalls =
    "[TOOL_CALLS] [{% for c in calls %}{{ (c.function | tojson)[:-1] }}, \"id\": \"{{ c.id }}\"}"
    "{{ ', ' if not loop.last }}{% endfor %}]";
constexpr const char* kNamedCalls =
    "{% for c in calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}";
constexpr const char* kNamedCallsWithIds =
    "{% for c in calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]"
    "{{ c.function.arguments | tojson }}{% endfor %}";
constexpr const char* kFencedCalls =
    "<calls>{% for c in calls %}<call>{{ c.function.name }}\n```json\n{{ c.function.arguments | tojson }}\n```</call>"
    "{% endfor %}</calls>";
constexpr const char* kCallsWithTags =
    "{% for c in calls %}{{ '\n' if not loop.first }}<tool_call>\n<function={{ c.function.name }}>\n"
    "{% for key, value in c.function.arguments | items %}<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}"
    "</function>\n</tool_call>{% endfor %}";
constexpr const char* kBareCall =
    "{% if calls[1:] %}{{ raise_exception('one') }}{% endif %}"
    "{\"name\": \"{{ calls[0].function.name }}\", \"parameters\": {{ calls[0].function.arguments | tojson }}}";

class Turns : public ::testing::Test {
 protected:
  /// `opening` ends the generation prompt.
  Assistant assistant(const std::string& calls, const std::string& opening = "") const {
    const std::string source =
        "{# </think> #}{{ tools | tojson if tools }}{{ hint }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
        "{% if m.tool_calls %}{% set calls = m.tool_calls %}" +
        calls + "{% endif %}<|endoftext|>{% endfor %}{% if add_generation_prompt %}assistant:" + opening +
        "{% endif %}";
    return {ChatRenderer::of(tokenizer.with_chat_template(source)).value(), std::vector{*tokenizer.end_token()}};
  }

  StartedTurn start(const std::string& calls, const TurnOptions& options = {.tools = kTwoTools},
                    const std::string& opening = "") const {
    return assistant(calls, opening).start({{{"user", "?"}}}, options);
  }

  /// The parts, with reasoning in ( ) and calls in << >>. Pieces of every length must give the same.
  static std::string read(const StartedTurn& turn, std::string_view text) {
    std::string first;
    for (size_t step = 1; step <= text.size(); ++step) {
      AnswerReader reader(turn.syntax);
      std::string reasoning;
      std::string rest;
      for (size_t at = 0; at < text.size() + step; at += step) {
        for (const AnswerPart& part : reader.add(text.substr(std::min(at, text.size()), step), at >= text.size())) {
          const bool is_call = part.kind == AnswerPart::Kind::call;
          (part.kind == AnswerPart::Kind::reasoning ? reasoning : rest) +=
              is_call ? "<<" + part.name + part.text + ">>" : part.text;
        }
      }
      const std::string shown = (reasoning.empty() ? "" : '(' + reasoning + ')') + rest;
      if (step == 1) first = shown;
      EXPECT_EQ(shown, first) << "in pieces of " << step;
    }
    return first;
  }

  bool allows(const StartedTurn& turn, const std::string& text) const {
    turn.grammar->compile(compiler);
    GrammarMatcher matcher(*turn.grammar, {*tokenizer.end_token()});
    std::vector<uint32_t> mask((tokenizer.size() + 31) / 32);
    return std::ranges::all_of(tokenizer.encode(text), [&](int32_t id) { return matcher.accept(id); }) &&
           matcher.fill_mask(mask) && (mask[*tokenizer.end_token() / 32] >> *tokenizer.end_token() % 32 & 1) != 0;
  }

  Tokenizer tokenizer = train_bpe(std::vector<std::string>{"tide tide"}, 270);
  GrammarCompiler compiler{[this] { return tokenizer; }, tokenizer.size()};
};

TEST_F(Turns, CallsAreReadInTheTemplatesOwnSyntax) {
  const std::string both = R"(<<tide{"z": "}\"", "a": 1.50}>><<moon{}>>)";
  EXPECT_EQ(read(start(kTaggedCalls), R"(<tool_call>
{"name": "tide", "arguments": {"z": "}\"", "a": 1.50}}
</tool_call>
<tool_call>{"arguments":"{}","name":"moon"}</tool_call>
)"),
            both);
  EXPECT_EQ(read(start(kListedCalls), R"([TOOL_CALLS][{"name": "tide", "arguments": {"z": "}\"", "a": 1.50}, )"
                                      R"("id": "abcdefghi"}, {"name": "moon"}])"),
            both);
  EXPECT_EQ(read(start(kNamedCalls), R"([TOOL_CALLS]tide[ARGS]{"z": "}\"", "a": 1.50}[TOOL_CALLS]moon[ARGS]{})"), both);
  EXPECT_EQ(read(start(kNamedCallsWithIds), "[TOOL_CALLS]moon[CALL_ID]a1[ARGS]{}"), "<<moon{}>>");
  EXPECT_EQ(
      read(start(kFencedCalls), "<calls><call>tide\n```json\n{}\n```</call><call>moon```json{}```</call></calls>"),
      "<<tide{}>><<moon{}>>");
  EXPECT_EQ(read(start(kBareCall), R"( {"type": "function", "name": "moon", "parameters": {}}; more)"), "<<moon{}>>");
}

TEST_F(Turns, AGarbledCallStaysText) {
  for (const std::string inside :
       {R"({"name": "tide", "arguments": {"a": }})", R"({"name": "tide", "arguments": {"a": "b)", "is a tag", "",
        R"({"name": "sun", "arguments": {}})", R"({"name": "tide", "arguments": [1]})", R"({"name": 1})",
        R"({"name": "tide", "day": 3})", R"({"name": "tide", "arguments": "{"})"}) {
    for (const std::string& text : {"A <tool_call>\n" + inside + "\n</tool_call> b ", " <tool_call>" + inside}) {
      EXPECT_EQ(read(start(kTaggedCalls), text), text);
    }
  }
  for (const char* text : {R"({"name": "Ann"})", R"(Write {"name": "tide", "parameters": {}})", "{"}) {
    EXPECT_EQ(read(start(kBareCall), text), text);
  }
  EXPECT_EQ(read(start(kNamedCalls), "[TOOL_CALLS]tide{}"), "[TOOL_CALLS]tide{}");
}

TEST_F(Turns, GoodCallsAndTextSurviveAroundAGarbledOne) {
  const std::string good = R"(<tool_call>{"name": "moon"}</tool_call>)";
  EXPECT_EQ(read(start(kTaggedCalls), "a < b\n" + good + "\n<tool_call>{x}</tool_call>" + good + " c"),
            "a < b<<moon{}>>\n<tool_call>{x}</tool_call><<moon{}>>c");
  EXPECT_EQ(read(start(kTaggedCalls), good.substr(0, good.size() - 4)), "<<moon{}>>");
  EXPECT_EQ(read(start(kTaggedCalls, {.tools = kTwoTools, .parallel_calls = false}), good + good), "<<moon{}>>");
  EXPECT_EQ(read(start(kTaggedCalls, {.tools = kTwoTools, .allowed = {"tide"}}), good), good);
  EXPECT_EQ(read(start(kTaggedCalls, {.tools = kTwoTools, .choice = TurnOptions::Choice::none}), good), good);
}

TEST_F(Turns, ReasoningComesApartOnlyAtTheStart) {
  EXPECT_EQ(read(start("", {}), "\n<think>\na </b\n</think>\n\nc <think>d</think> "), "(a </b)c <think>d</think> ");
  EXPECT_EQ(read(start("", {}), "<think>a </thi"), "(a </thi)");
  EXPECT_EQ(read(start("", {}), " <thin"), " <thin");
  EXPECT_EQ(read(start("", {}, "<think>\n"), "a</think>b"), "(a)b");
  const std::string call = R"(<tool_call>{"name": "moon"}</tool_call>)";
  EXPECT_EQ(read(start(kTaggedCalls), "<think>" + call + "</think>\n" + call), '(' + call + ")<<moon{}>>");
  EXPECT_EQ(read(assistant("").start({{{"user", "<think>"}}}, {.ending = TurnOptions::Ending::none}), "a"), "a");
  EXPECT_EQ(read(assistant("").start({{{"assistant", "<think>a"}}}, {.ending = TurnOptions::Ending::open_message}),
                 "b</think>c"),
            "(b)c");
}

TEST_F(Turns, ARequiredCallIsBegunInThePrompt) {
  using ::testing::EndsWith;
  TurnOptions options{.tools = kTwoTools, .choice = TurnOptions::Choice::required};
  const StartedTurn any = start(kTaggedCalls, options, "<think>");
  EXPECT_THAT(tokenizer.decode(any.prompt), EndsWith("assistant:<think>\n</think>\n\n<tool_call>\n{\"name\": \""));
  EXPECT_EQ(read(any, R"(moon", "arguments": {}})"), "<<moon{}>>");
  options.allowed = {"tide"};
  EXPECT_THAT(tokenizer.decode(start(kBareCall, options).prompt), EndsWith(R"(:{"name": "tide", "parameters":)"));
  EXPECT_THAT(tokenizer.decode(start(kNamedCalls, options).prompt), EndsWith(":[TOOL_CALLS]tide[ARGS]"));
  EXPECT_EQ(read(start(kNamedCalls, options), "{}"), "<<tide{}>>");
}

TEST_F(Turns, AGrammarVouchesForStrictCallsInEachSyntax) {
  TurnOptions options{.tools = R"([{"function": {"name": "moon"}}, {"function": {"name": "tide", "strict": true,
                                  "parameters": {"properties": {"day": {"type": "integer"}}}}}])"};
  for (const auto& [calls, before, after] : std::vector<std::array<std::string, 3>>{
           {kTaggedCalls, "<tool_call>\n{\"name\": \"tide\", \"arguments\": ", "}\n</tool_call>"},
           {kListedCalls, R"([TOOL_CALLS] [{"name": "tide", "arguments": )", R"(, "id": "abcdefghi"}])"},
           {kNamedCalls, "[TOOL_CALLS]tide[ARGS]", ""},
           {kNamedCallsWithIds, "[TOOL_CALLS]tide[CALL_ID]a1[ARGS]", ""},
           {kFencedCalls, "<calls><call>tide\n```json\n", "\n```</call></calls>"},
           {kBareCall, R"({"name": "tide", "parameters": )", "}"}}) {
    for (const auto choice : {TurnOptions::Choice::automatic, TurnOptions::Choice::required}) {
      options.choice = choice;
      const StartedTurn turn = start(calls, options);
      const std::string own = before.substr(turn.syntax.begun.size());
      EXPECT_TRUE(allows(turn, own + R"({"day": 3})" + after)) << before;
      EXPECT_EQ(read(turn, own + R"({"day": 3})" + after), R"(<<tide{"day": 3}>>)");
      EXPECT_FALSE(allows(turn, own + R"({"day": "3"})" + after)) << before;
      EXPECT_EQ(allows(turn, "tide"), choice == TurnOptions::Choice::automatic);
    }
  }
  // No trigger comes before these arguments, so the reader checks them.
  options.choice = TurnOptions::Choice::automatic;
  const std::string unchecked = R"(<tool_call>{"arguments": {"day": "3"}, "name": "tide"}</tool_call>)";
  EXPECT_EQ(read(start(kTaggedCalls, options), unchecked), unchecked);
  EXPECT_EQ(read(start(kTaggedCalls, options), R"(<tool_call>{ "arguments": {"day": 3}, "name": "tide"}</tool_call>)"),
            R"(<<tide{"day": 3}>>)");
}

TEST_F(Turns, ReasoningAndProseMaySpeakOfACall) {
  const std::string spoken = R"({"name": "tide", "arguments": ...})";
  const std::string marked = "<tool_call>\n" + spoken;
  const std::string call = "<tool_call>\n{\"name\": \"tide\", \"arguments\": {}}\n</tool_call>";
  const TurnOptions options{.tools = kTwoTools, .streams_calls = true};
  for (const std::string in_prompt : {"", "<think>"}) {
    const StartedTurn turn = start(kTaggedCalls, options, in_prompt);
    const std::string thought = (in_prompt.empty() ? "<think>" : "") + marked;
    EXPECT_TRUE(allows(turn, thought));
    EXPECT_TRUE(allows(turn, thought + "</think>" + spoken + call));
    EXPECT_FALSE(allows(turn, thought + "</think>" + marked));
    EXPECT_EQ(allows(turn, marked), !in_prompt.empty());
  }
}

TEST_F(Turns, AMessageThatTheTemplateLeavesOutIsRefused) {
  const std::string source = "{% for m in messages if m.role != 'sytem' %}{{ m.content }}{% endfor %}";
  const Assistant own(ChatRenderer::of(tokenizer.with_chat_template(source)).value(), {});
  EXPECT_FALSE(own.start({{{"narrator", "tide"}}}, {}).prompt.empty());
  EXPECT_THROW(own.start({{{"sytem", "tide"}, {"user", "?"}}}, {}), InputError);
}

std::string call_with_tags(const std::string& name, const std::vector<std::array<std::string, 2>>& arguments) {
  std::string text = "<tool_call>\n<function=" + name + ">\n";
  for (const auto& [key, value] : arguments) text += fmt::format("<parameter={}>\n{}\n</parameter>\n", key, value);
  return text + "</function>\n</tool_call>";
}

TEST_F(Turns, ArgumentsInTagsTakeTheTypesOfTheirSchema) {
  const StartedTurn turn = start(kCallsWithTags, {.tools = R"([{"function": {"name": "moon"}},
      {"function": {"name": "tide", "parameters": {"properties": {"port": {"type": "string"}, "day": {"type": "integer"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "high": {"type": "boolean"},
      "kind": {"$ref": "#/$defs/kind"}}, "$defs": {"kind": {"enum": ["1.10"]}}}}}])"});
  EXPECT_EQ(read(turn, call_with_tags("tide", {{"kind", "1.10"}})), R"(<<tide{"kind": "1.10"}>>)");
  const std::string tide = call_with_tags(
      "tide",
      {{"port", "7"}, {"day", "7"}, {"note", "None"}, {"high", "True"}, {"more", "[1.50]"}, {"odd", " a\n\"b"}});
  EXPECT_EQ(
      read(turn, "So\n\n" + tide + "\n" + call_with_tags("moon", {})),
      R"(So<<tide{"port": "7", "day": 7, "note": null, "high": true, "more": [1.50], "odd": " a\n\"b"}>><<moon{}>>)");
  EXPECT_EQ(read(turn, call_with_tags("tide", {{"day", "1"}, {"day", "2"}})), R"(<<tide{"day": 2}>>)");
  for (const std::string& garbled :
       {call_with_tags("sun", {}), tide.substr(0, 50), tide.substr(0, 60),
        std::string("<tool_call>\n<function=tide>\n{}</function>"), call_with_tags("tide", {{"a\n", ""}})}) {
    EXPECT_EQ(read(turn, garbled), garbled);
  }
}

TEST_F(Turns, AGrammarVouchesForStrictArgumentsInTags) {
  TurnOptions options{.tools = R"([{"function": {"name": "moon"}}, {"function": {"name": "bare", "strict": true}},
      {"function": {"name": "tide", "strict": true, "parameters": {"$defs": {"day": {"type": "integer"}}, "required": ["day"],
      "properties": {"day": {"$ref": "#/$defs/day"}, "port": {"type": "string"}, "side": {"enum": ["east", null]},
      "code": {"type": "string", "pattern": "^[0-9]+$"}}}}}])"};
  for (const auto choice : {TurnOptions::Choice::automatic, TurnOptions::Choice::required}) {
    options.choice = choice;
    const StartedTurn turn = start(kCallsWithTags, options);
    const auto own = [&](const std::string& text) { return text.substr(turn.syntax.begun.size()); };
    const std::string good =
        own(call_with_tags("tide", {{"day", "3"}, {"port", "a\nb"}, {"side", "east"}, {"code", "\"07\""}}) + "\n" +
            call_with_tags("moon", {{"any", "x"}}) + "\n" + call_with_tags("bare", {}));
    EXPECT_TRUE(allows(turn, good));
    EXPECT_EQ(read(turn, good),
              R"(<<tide{"day": 3, "port": "a\nb", "side": "east", "code": "07"}>><<moon{"any": "x"}>><<bare{}>>)");
    for (const std::string& bad :
         {call_with_tags("tide", {}), call_with_tags("tide", {{"day", "x"}}), call_with_tags("bare", {{"day", "3"}}),
          call_with_tags("tide", {{"day", "3"}, {"side", "west"}}),
          call_with_tags("tide", {{"day", "3"}, {"code", "\"x\""}}),
          call_with_tags("moon", {}) + "\n" + call_with_tags("tide", {})}) {
      EXPECT_FALSE(allows(turn, own(bad))) << bad;
    }
  }
  options.choice = TurnOptions::Choice::automatic;
  const std::string unchecked = "<tool_call><function=tide></function></tool_call>";
  EXPECT_EQ(read(start(kCallsWithTags, options), unchecked), unchecked);
  options.tools =
      R"([{"function": {"name": "a", "strict": true, "parameters": {"properties": {"b": {"$ref": "#"}}}}}])";
  EXPECT_THROW(start(kCallsWithTags, options), InputError);
}

TEST_F(Turns, ATemplateThatOnlyDescribesCallsGetsThemAsContent) {
  const Chat chat{
      {{"assistant", "So", R"({"tool_calls": [{"function": {"name": "tide", "arguments": "{\"a\": 1}"}}]})"}}};
  const StartedTurn turn = assistant("", "<tool_call>?").start(chat, {.tools = kTwoTools});
  const std::string call = "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"a\": 1}}\n</tool_call>";
  EXPECT_THAT(tokenizer.decode(turn.prompt), ::testing::HasSubstr("assistant:So\n" + call));
  EXPECT_EQ(read(turn, call), R"(<<tide{"a": 1}>>)");
}

TEST_F(Turns, ToolsThatCannotWorkAreRefused) {
  EXPECT_THROW(start(""), InputError);
  EXPECT_THROW(start("{% for c in calls %}{{ c.function.name }}(key={{ c.function.arguments.key }}){% endfor %}"),
               InputError);
  for (const char* tools : {"{}", "[", "[1]", R"([{"function": {"name": "a b"}}])",
                            R"([{"function": {"name": "a", "strict": true, "parameters": 1}}])"}) {
    EXPECT_THROW(start(kTaggedCalls, {.tools = tools}), InputError) << tools;
  }
}

}  // namespace
}  // namespace octavo::testing
