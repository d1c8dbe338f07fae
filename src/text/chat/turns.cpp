#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "text/chat/answers.h"

namespace octavo {
namespace {

using jinja::Passage;
using jinja::Value;

bool is_assistant(const Value& message) {
  const Value* role = find(message.entries(), "role");
  return role != nullptr && equal(*role, "assistant");
}

/// The longest round about each of the assistant's messages, in the text's order.
std::vector<Passage> rounds_about_answers(const jinja::Rendering& rendering) {
  std::unordered_map<const void*, size_t> places;
  std::vector<Passage> rounds;
  for (const Passage& round : rendering.rounds) {
    const auto [place, is_new] = places.try_emplace(round.subject.address(), rounds.size());
    Passage& known = is_new ? rounds.emplace_back() : rounds[place->second];
    if (round.end - round.begin > known.end - known.begin) known = round;
  }
  std::erase_if(rounds, [](const Passage& round) { return !is_assistant(round.subject); });
  std::ranges::sort(rounds, {}, &Passage::begin);
  return rounds;
}

bool are_apart(const std::vector<Passage>& passages) {
  const auto overlap = [](const Passage& one, const Passage& next) { return next.begin < one.end; };
  return std::ranges::adjacent_find(passages, overlap) == passages.end();
}

}  // namespace

std::vector<Passage> find_assistant_turns(const jinja::Rendering& rendering, size_t answers,
                                          std::string_view template_name) {
  std::vector<Passage> turns = rendering.generations;
  if (turns.size() != answers) turns = rounds_about_answers(rendering);
  if (turns.size() != answers || !are_apart(turns)) {
    reject(
        "{} does not write each of the assistant's {} messages in a place of its own; correct the chat, or put each "
        "answer in a {{% generation %}} block of the template",
        template_name, answers);
  }
  return turns;
}

}  // namespace octavo
