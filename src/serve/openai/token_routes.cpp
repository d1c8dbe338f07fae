// /tokenize and /detokenize, as vLLM's clients know them.

#include "serve/json_text.h"
#include "serve/openai/logprobs.h"
#include "serve/openai/openai.h"
#include "text/chat/completion.h"

namespace octavo::serve {
namespace {

std::vector<int32_t> read_and_tokenize(const Prompter& prompter, Fields& fields, std::string_view body) {
  if (fields.take("messages")) {
    fields.only_neutral("add_special_tokens", {"false"});  // the template writes them
    return start_turn(prompter, read_chat(fields, body)).prompt;
  }
  const std::string& text = fields.require("prompt").text();
  const std::optional<Field> special = fields.take("add_special_tokens");
  return !special || special->flag() ? encode_prompt(prompter.tokenizer(), text)
                                     : prompter.tokenizer().encode(text, {.add_begin = false});
}

}  // namespace

Reply tokenize(const ModelCatalog& models, std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  const ModelCatalog::Model model = models.named(read_model_name(fields));
  const bool spells = fields.flag("return_token_strs");
  const std::vector<int32_t> ids = read_and_tokenize(model->prompter, fields, json);
  fields.refuse_rest();
  std::string numbers;
  std::string spellings;
  for (const int32_t id : ids) {
    add_item(numbers, std::to_string(id));
    if (spells) add_item(spellings, spelling(model->prompter.tokenizer().token_text(id)));
  }
  return {fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}],"token_strs":{}}})", ids.size(),
                      model->limits.context, numbers, spells ? '[' + spellings + ']' : "null")};
}

Reply detokenize(const ModelCatalog& models, std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  const ModelCatalog::Model model = models.named(read_model_name(fields));
  const Field tokens = fields.require("tokens");
  fields.refuse_rest();
  if (!tokens.is_list()) tokens.refuse("must be a list of token ids");
  const std::vector<int32_t> ids = tokens.ids();
  if (std::ssize(ids) > model->limits.context) {
    tokens.refuse(fmt::format("is longer than the context of {}", model->limits.context));
  }
  const Tokenizer& tokenizer = model->prompter.tokenizer();
  IncrementalDecoder decoder(tokenizer);
  std::string text;
  for (const int32_t id : ids) {
    if (id >= std::max<int64_t>(tokenizer.size(), model->limits.vocabulary)) {
      tokens.refuse(fmt::format("has {}, which is not among the model's ids", id));
    }
    text += id < tokenizer.size() && tokenizer.is_special(id) ? tokenizer.token_text(id) : decoder.add({&id, 1});
  }
  return {fmt::format(R"({{"prompt":{}}})", json_string(text + decoder.finish()))};
}

}  // namespace octavo::serve
