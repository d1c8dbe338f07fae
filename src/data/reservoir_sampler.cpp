#include "data/reservoir_sampler.h"

#include "core/random.h"
#include "text/utf8.h"

namespace octavo {

void ReservoirSampler::offer(std::string text) {
  const uint64_t key = random_bits(0, offered_++);
  if (key > threshold_) return;
  text.resize(character_start(text, max_bytes_ / 2));
  bytes_ += std::ssize(text);
  kept_.push_back({key, std::move(text)});
  while (bytes_ > max_bytes_) {
    threshold_ -= threshold_ / 4;
    for (const Kept& one : kept_) bytes_ -= one.key > threshold_ ? std::ssize(one.text) : 0;
    std::erase_if(kept_, [&](const Kept& one) { return one.key > threshold_; });
  }
}

void ReservoirSampler::finish(std::vector<std::string>& texts) {
  for (Kept& one : kept_) texts.push_back(std::move(one.text));
}

}  // namespace octavo
