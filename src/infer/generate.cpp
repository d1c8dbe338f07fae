#include "infer/generate.h"

#include <unordered_map>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

/// Returns whether the request wants more.
bool absorb(Update update, TextRequest& request, Generation& result) {
  check_finish(update.finish);
  const std::string added = request.text.add(update);
  const std::vector<AnswerPart>& parts = request.text.parts();
  const bool goes_on = update.tokens.empty() || request.on_output(added, update, parts);
  const bool is_over = request.text.stopped() || update.finish != Finish::not_yet;
  result.text += added;
  result.parts.insert(result.parts.end(), parts.begin(), parts.end());
  result.stopped = request.text.stopped() || update.finish == Finish::end_token;
  result.cancelled = !goes_on && !is_over;
  result.output.append(std::move(update));
  return goes_on && !is_over;
}

}  // namespace

void fit_to_context(Request& request, const RequestLimits& limits) {
  const int64_t room = limits.room_after(std::ssize(request.prompt), request.beams);
  if (room < 1 || request.max_tokens <= room) return;
  warn("the context leaves room for {} after the prompt", format_count(room, "token"));
  if (request.min_tokens <= request.max_tokens) request.min_tokens = std::min(request.min_tokens, room);
  request.max_tokens = room;
}

std::vector<Generation> generate(Engine& engine, std::vector<TextRequest> requests) {
  std::vector<Generation> results(requests.size());
  std::unordered_map<RequestId, size_t> indices;
  try {
    for (size_t index = 0; index < requests.size(); ++index) {
      indices.emplace(engine.add(std::move(requests[index].request)), index);
    }
    while (!engine.idle()) {
      for (Update& update : engine.step()) {
        const RequestId id = update.id;
        const size_t index = indices.at(id);
        if (!absorb(std::move(update), requests[index], results[index])) engine.cancel(id);
      }
    }
  } catch (...) {
    for (const auto& [id, index] : indices) engine.cancel(id);
    throw;
  }
  return results;
}

}  // namespace octavo
