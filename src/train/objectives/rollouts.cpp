#include "train/objectives/rollouts.h"

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {

std::vector<Rollout> Sampler::run(Engine& engine, std::span<const Item* const> items, uint64_t key) const {
  std::vector<Request> requests;
  for (const Item* item : items) {
    const int64_t room = std::min(max_tokens, engine.limits().room_after(std::ssize(item->prompt())));
    for (int64_t sample = 0; sample < samples; ++sample) {
      requests.push_back({item->prompt(),
                          room,
                          end_tokens,
                          {.temperature = static_cast<float>(temperature), .seed = random_bits(key, requests.size())}});
    }
  }
  std::vector<Rollout> rollouts;
  for (Update& output : engine.run(std::move(requests))) {
    if (output.finish == Finish::not_finite) {
      throw OutputNotFinite("the model's output is not finite; its weights are damaged, or its training diverged");
    }
    const Item* item = items[rollouts.size() / samples];
    const bool has_ended = output.finish == Finish::end_token;
    std::vector<int32_t> ids(output.tokens.size() - (has_ended ? 1 : 0));
    for (size_t index = 0; index < ids.size(); ++index) ids[index] = output.tokens[index].id;
    IncrementalDecoder decoder(tokenizer);
    decoder.skip(item->prompt());  // so that an answer keeps the space at its start
    std::string text = decoder.add(ids);
    text = replace_invalid_utf8(text + decoder.finish());
    if (item->task.pair) text = std::string(trim(text));
    std::string restored = text;
    if (const auto& segment = item->task.segment) restored = segment->restore(text, segment->probes()).plain();
    rollouts.push_back({item, std::move(output.tokens), std::move(restored), 0, has_ended, std::move(text)});
  }
  return rollouts;
}

void judge(std::span<Rollout> rollouts, Reward& reward) {
  std::vector<Attempt> attempts;
  attempts.reserve(rollouts.size());
  for (const Rollout& rollout : rollouts) {
    Attempt& attempt = attempts.emplace_back(
        Attempt{&rollout.item->task, rollout.text, std::vector<int32_t>(rollout.tokens.size()), rollout.written});
    std::ranges::transform(rollout.tokens, attempt.ids.begin(), &Token::id);
  }
  const std::vector<double> rewards = reward.score(attempts);
  for (size_t index = 0; index < rollouts.size(); ++index) rollouts[index].reward = rewards[index];
}

}  // namespace octavo
