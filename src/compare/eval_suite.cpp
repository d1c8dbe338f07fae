#include "compare/eval_suite.h"

#include "core/error.h"
#include "data/batches/items.h"
#include "data/chat_choice.h"
#include "text/utf8.h"
#include "train/evaluation/translation_quality.h"

namespace octavo {
namespace {

constexpr int64_t kTextPrompt = 24;

/// A document's last answer, and all before it. Plain text is all answer, so its start is taken for a prompt.
Question question_of(const MarkedIds& document, bool is_scored, const EvalSuite& suite) {
  const std::vector<int32_t>& ids = document.ids;
  int64_t end = std::ssize(ids);
  while (end > 2 && !document.is_answer[end - 1]) --end;
  int64_t start = end - 1;
  while (start > 1 && document.is_answer[start - 1]) --start;
  const bool is_text = start == 1;
  if (is_text) start = std::clamp<int64_t>(end / 2, 1, kTextPrompt);
  Question question{{ids.begin(), ids.begin() + start}, {ids.begin() + start, ids.begin() + end}};
  if (is_scored && !is_text) question.references = {suite.text_of(question.answer)};
  return question;
}

/// Returns false for translations, which are better asked as examples.
bool take_items(EvalSuite& suite, const ModelFolder& folder, std::vector<Input> inputs,
                const EvalSuiteSettings& settings) {
  const Translation translation =
      choose_translation(settings.data, folder.config().translation, has_own_chat_template(suite.tokenizer));
  for (Input& input : inputs) assume_trained_languages(input, translation);
  Items items = Items::read(inputs, ExampleEncoder(suite.tokenizer, translation));
  items.drop_long(folder.config().usual_length(2048) - 1);
  if (std::ranges::all_of(items.all, [](const Item& item) { return item.task.pair.has_value(); })) return false;
  if (settings.data.validates_on_split()) items = items.hold_out(settings.data.valid_split);
  items.all.resize(std::min<size_t>(items.all.size(), settings.most_examples));
  for (const Item& item : items.all) {
    if (item.documents.size() > 1) {
      suite.questions.push_back(question_of(item.documents.front(), false, suite));
    } else {
      suite.questions.push_back(
          {item.prompt(), {}, suite.is_held_out ? item.task.references : std::vector<std::string>()});
    }
  }
  return true;
}

ScoredChoices encode(const ChoiceQuestion& question, const Tokenizer& tokenizer, const ModelConfig& config) {
  // A space at the prompt's end belongs to the next word's token.
  const std::string prompt = question.prompt.substr(0, question.prompt.find_last_not_of(' ') + 1);
  std::vector<int32_t> own = tokenizer.encode(prompt);
  ScoredChoices scored{.answer = question.answer};
  for (const std::string& choice : question.choices) {
    const bool is_parted =
        prompt.empty() || prompt.ends_with('\n') || choice.starts_with(' ') || choice.starts_with('\n');
    std::vector<int32_t> ids = tokenizer.encode(prompt + (is_parted ? "" : " ") + choice);
    auto start = std::ranges::mismatch(ids, own).in1 - ids.begin();
    if (start == 0) {
      ids.insert(ids.begin(), config.begin_token.value_or(0));
      start = 1;
    }
    if (start == std::ssize(ids) || std::ssize(ids) > config.context) {
      reject("{}: a choice {}; mend or remove the question", question.place,
             start == std::ssize(ids)
                 ? "has no tokens"
                 : fmt::format("has {} tokens with its prompt, and the model reads {}", ids.size(), config.context));
    }
    scored.endings.push_back({{ids.begin(), ids.begin() + start}, {ids.begin() + start, ids.end()}});
  }
  return scored;
}

}  // namespace

EvalSuite::EvalSuite(const ModelFolder& folder, const EvalSuiteSettings& settings)
    : tokenizer(with_chat_template(folder.tokenizer(), settings.data.chat_template).with_chat_day(today())),
      end_tokens(folder.config().end_tokens),
      is_held_out(!settings.data.valid.empty() || settings.data.valid_split > 0) {
  for (const ChoiceQuestion& question : settings.choices) {
    choices.push_back(encode(question, tokenizer, folder.config()));
  }
  DataSettings data = settings.data;
  DataPaths paths = data.valid.empty() ? data.train : data.valid;
  if (paths.target.empty()) paths.source.clear();
  if (paths.empty()) return;
  const auto find = [&] {
    return data.valid.empty() ? find_inputs(paths, data, {}) : find_measured_inputs(paths, data);
  };
  if (data.rows.use != RowUse::examples && take_items(*this, folder, find(), settings)) return;
  data.rows.use = RowUse::examples;
  const EvaluationJob& own = job.emplace(prepare_evaluation(folder, find(), data, {}));
  for (const MarkedIds& document : own.data.loader.first_documents(settings.most_examples))
    questions.push_back(question_of(document, is_held_out, *this));
  if (!is_held_out) return;
  translations = translation_rows(own);
  translations.resize(std::min<size_t>(translations.size(), settings.most_examples));
  if (translations.empty()) return;
  for (Question& question : questions) question.references.clear();
}

std::string EvalSuite::text_of(std::span<const int32_t> ids) const {
  const auto end = std::ranges::find_first_of(ids, end_tokens);
  return replace_invalid_utf8(tokenizer.decode({ids.begin(), end}));
}

}  // namespace octavo
