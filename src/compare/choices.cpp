#include <nlohmann/json.hpp>

#include <algorithm>

#include "compare/eval_suite.h"
#include "core/error.h"
#include "data/formats/line_reader.h"
#include "io/json.h"
#include "text/characters.h"

namespace octavo {
namespace {

using nlohmann::json;

const json& field(const json& row, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (row.contains(name)) return row[name];
  }
  reject("it has no {}; each line needs prompt, choices and answer", *names.begin());
}

std::vector<std::string> texts_in(const json& list) {
  std::vector<std::string> texts;
  for (size_t i = 0; list.is_array() && i < list.size(); ++i) {
    const json& entry = list[i];
    texts.push_back(entry.is_string() ? entry.get<std::string>() : entry.is_number() ? entry.dump() : "");
  }
  if (texts.size() < 2 || std::ranges::any_of(texts, [](const std::string& text) { return trim(text).empty(); })) {
    reject("its choices must be a list of at least two texts, none of them empty");
  }
  return texts;
}

size_t answer_in(const json& answer, const json& choices, const std::vector<std::string>& texts) {
  std::vector<std::string> labels;
  if (choices.is_object() && choices.contains("label")) labels = texts_in(choices["label"]);
  const std::string word = answer.is_string() ? std::string(trim(answer.get_ref<const std::string&>())) : "";
  const auto is_it = [&](const std::string& text) { return trim(text) == word; };
  size_t index = std::ranges::find_if(labels, is_it) - labels.begin();
  if (index == labels.size()) index = std::ranges::find_if(texts, is_it) - texts.begin();
  for (size_t i = 0; index >= texts.size() && i < texts.size(); ++i) {
    if (answer == i || word == std::to_string(i) || word == std::string(1, static_cast<char>('A' + i))) index = i;
  }
  if (index >= texts.size()) {
    reject("its answer {:.60} is none of its {} choices; give the text of one, its letter, or its place from 0",
           answer.dump(), texts.size());
  }
  return index;
}

ChoiceQuestion question_in(const json& row) {
  if (!row.is_object()) reject("it is not a JSON object; write one question on each line");
  const json& prompt = field(row, {"prompt", "question", "context", "ctx"});
  if (!prompt.is_string()) reject("its prompt must be a text");
  const json& choices = field(row, {"choices", "options", "endings"});
  ChoiceQuestion question{prompt, texts_in(choices.is_object() ? field(choices, {"text"}) : choices)};
  question.answer = answer_in(field(row, {"answer", "answerKey", "label", "gold"}), choices, question.choices);
  return question;
}

}  // namespace

std::vector<ChoiceQuestion> read_choices(const std::filesystem::path& file, std::string_view encoding) {
  LineReader reader(file, false, encoding);
  std::vector<ChoiceQuestion> questions;
  const auto add = [&](const std::string& place, const std::function<json()>& row) {
    try {
      questions.emplace_back(question_in(row())).place = place;
    } catch (const InputError& error) {
      std::string_view cause = error.what();
      if (cause.starts_with(',') || cause.starts_with(':')) cause.remove_prefix(cause.find(": ") + 2);
      reject("{}: {}", place, cause);
    }
  };
  if (trim(reader.peek()).starts_with('[')) {
    std::string text;
    for (TextReader whole(file, 0, encoding); whole.read(text);) {
    }
    for (const json& row : parse_json(text, file.string()))
      add(fmt::format("{}, question {}", file.string(), questions.size() + 1), [&] { return row; });
  } else {
    std::string line;
    for (int64_t number = 1; reader.read_line(line); ++number) {
      if (!trim(line).empty())
        add(fmt::format("{}, line {}", file.string(), number), [&] { return parse_json(line, ""); });
    }
  }
  if (questions.empty())
    reject("{} has no questions; write one on each line, with prompt, choices and answer", file.string());
  return questions;
}

}  // namespace octavo
