#include "infer/schedule/guide.h"

#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/log.h"
#include "text/grammar/grammar.h"

namespace octavo {

Guide::Guide(const Request& request, const RequestLimits& limits)
    : grammar_(request.grammar),
      compiler_(limits.grammars),
      end_tokens_(request.end_tokens),
      words_(mask_words(limits.vocabulary)) {}

Guide::~Guide() = default;

bool Guide::ask(std::vector<int32_t> draft_tokens) {
  if (!masks_.empty() && unseen_.empty() && draft_tokens.empty()) return false;  // its sample is being made again
  to_accept_ = std::exchange(unseen_, {});
  draft_tokens_ = std::move(draft_tokens);
  is_busy_.store(true, std::memory_order_relaxed);
  return true;
}

void Guide::fill(Mask& mask) {
  mask.allows_any = matcher_->fill_mask(mask.words);
  const XXH128_hash_t hash = XXH3_128bits(mask.words.data(), mask.words.size() * sizeof(uint32_t));
  mask.hash = {hash.low64, hash.high64};
}

void Guide::make_masks() {
  const auto start = std::chrono::steady_clock::now();
  masks_.resize(std::max(masks_.size(), draft_tokens_.size() + 1));
  for (Mask& mask : masks_) {
    mask.words.resize(words_);
    mask.allows_any = false;
  }
  try {
    if (!matcher_) {
      grammar_->compile(*compiler_);  // unless this rank is the one that checked the request
      matcher_ = std::make_unique<GrammarMatcher>(*grammar_, end_tokens_);
    }
    if (std::ranges::all_of(to_accept_, [&](int32_t id) { return matcher_->accept(id); })) {
      fill(masks_.front());
      // A draft token that the grammar refuses is never sampled, so the masks after it do not matter.
      size_t drafted = 0;
      while (drafted < draft_tokens_.size() && matcher_->accept(draft_tokens_[drafted])) fill(masks_[++drafted]);
      matcher_->rewind(static_cast<int64_t>(drafted));
    }
  } catch (const std::exception& error) {  // the request ends, since its mask allows nothing
    warn("a grammar failed: {}", error.what());
    masks_.front().allows_any = false;
  }
  is_slow_ = std::chrono::steady_clock::now() - start > std::chrono::milliseconds(50);
  is_busy_.store(false, std::memory_order_release);
}

}  // namespace octavo
