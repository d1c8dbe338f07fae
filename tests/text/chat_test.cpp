#include "text/chat/chat.h"

#include "io/file.h"
#include "io/helpers.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

constexpr const char* kEnded = "{% for m in messages %}{{ m.content }}<|endoftext|>\n{% endfor %}";

class Chats : public FolderTest {
 protected:
  Tokenizer tokenizer(std::string_view source) const {
    train_bpe(std::vector<std::string>{"tide tide"}, 270).save(folder());
    put(at("chat_template.jinja"), source);
    return Tokenizer::load(folder());
  }

  ChatTemplate parse(std::string_view source) const { return ChatTemplate::of(tokenizer(source)).value(); }

  std::string marked_text(std::string_view source, const Chat& chat) const {
    const Tokenizer own = tokenizer(source);
    const MarkedIds marked = ChatTemplate::of(own)->encode_examples(chat, 0).at(0);
    std::string text;
    for (size_t i = 0; i < marked.ids.size(); ++i) text += marked.is_answer[i] ? own.token_text(marked.ids[i]) : "";
    return text;
  }
};

TEST_F(Chats, ATokenizerMayHaveNoTemplate) {
  EXPECT_FALSE(ChatTemplate::of(train_bpe(std::vector<std::string>{"tide"}, 260)));
}

TEST_F(Chats, ALastAnswerWithoutAnEndTokenGetsTheTokenizers) {
  const std::string plain =
      "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant: ' if add_generation_prompt }}";
  const Chat chat{{{"user", "a"}, {"assistant", "tide"}}};
  EXPECT_EQ(marked_text(plain, chat), " tide\n<|endoftext|>")
      << "the header's space is part of the answer's first token";
  EXPECT_EQ(marked_text(plain + "{{ eos_token if not add_generation_prompt }}", chat), " tide\n<|endoftext|>");
  EXPECT_EQ(parse(plain).end_of_turn(), std::nullopt);
  EXPECT_EQ(parse(kEnded).end_of_turn(), 256);
}

TEST_F(Chats, MayBeLong) {
  Chat chat;
  std::string expected;
  for (int i = 0; i < 10'000; ++i) {
    chat.messages.push_back({"user", "a b"});
    chat.messages.push_back({"assistant", fmt::format("tide {}", i)});
    expected += chat.messages.back().content + "<|endoftext|>";
  }
  EXPECT_TRUE(marked_text(kEnded, chat) == expected);
}

TEST_F(Chats, AnswersThatCannotBeFoundAreRefused) {
  const ChatTemplate joined = parse("{{ messages | join(attribute='content') }}");
  const Chat chat{{{"user", "a"}, {"assistant", "b"}}};
  EXPECT_THAT(joined.encode_prompt(chat), ElementsAre('a', 'b'));
  EXPECT_THAT([&] { joined.encode_examples(chat, 0); }, rejects("chat_template.jinja", "{% generation %}"));
}

TEST_F(Chats, BadPartsAreNamed) {
  const ChatTemplate ended = parse(kEnded);
  EXPECT_THAT([&] { ended.render({{{"user", "a"}, {"user", "\xe9"}}}, false); }, rejects("message 2", "UTF-8"));
  EXPECT_THAT([&] { ended.render({{{"user", "a", "{"}}}, false); }, rejects("message 1", "JSON"));
  EXPECT_THAT([&] { ended.render({{}, "[]"}, false); }, rejects("variables", "a dict"));
  std::filesystem::remove(at("chat_template.jinja"));
  put(at("tokenizer_config.json"), R"({"chat_template": 1})");
  EXPECT_THAT([&] { ChatTemplate::of(Tokenizer::load(folder())); }, rejects("tokenizer_config.json", "neither"));
}

}  // namespace
}  // namespace octavo::testing
