#include "infer/engine_shape.h"

#include "core/error.h"
#include "core/log.h"
#include "infer/kv_cache.h"

namespace octavo {
namespace {

/// Slots are 32-bit.
constexpr int64_t kMostPages = int64_t{1} << 26;

DType cache_type(const Numerics& numerics, Precision asked) {
  if (asked == Precision::automatic)
    return numerics.fp8_blocks && !numerics.in_bf16.cache ? DType::e4m3 : numerics.activations;
  return asked == Precision::fp8 ? DType::e4m3 : DType::bf16;
}

void set_pages(EngineShape& shape, int64_t pages) {
  RequestLimits& requests = shape.requests;
  const bool has_windows = requests.groups.windowed > 0;
  requests.cache_pages = std::min(pages, has_windows ? kMostPages / 64 : kMostPages);
  requests.context = std::min(requests.context, requests.most_pages() * kPageSize);
  const int64_t longest = pages_for(requests.context);
  shape.steps.listed_pages =
      std::min(requests.sequences * longest, has_windows ? std::max(kMostBeams * longest, 2 * requests.all_pages())
                                                         : kMostBeams * requests.cache_pages);
}

/// Graphs take some of a GPU's memory later. The host's is not the engine's alone.
int64_t usable(int64_t room, const DeviceInfo& device) {
  return device.gpu ? room - room / 64 : std::min(room / 4, int64_t{1} << 30);
}

LengthDependence length_dependence(const ModelConfig& config) {
  for (const AttentionSpec& attention : config.attentions()) {
    const std::optional<RopeSpec>& rope = attention.rope;
    if (rope && rope->depends_on_length()) return {rope->original_context, rope->kind == RopeKind::longrope};
  }
  return {};
}

}  // namespace

EngineShape EngineShape::choose(const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings,
                                const DeviceInfo& device) {
  const int64_t context = settings.context.value_or(config.context);
  if (context - 1 > config.most_positions()) {  // the last token is never read
    reject("the context is {}, and this model has learned only {} positions; lower --context", context, config.context);
  }
  int64_t sequences = settings.sequences.value_or(device.gpu ? 2048 : 64);
  const int64_t tokens = settings.step_tokens.value_or(std::max<int64_t>(device.gpu ? 8192 : 512, sequences));
  if (settings.sequences && sequences > tokens) {
    reject("{} sequences cannot each add a token to a step of {}; raise --step-tokens", sequences, tokens);
  }
  sequences = std::min(sequences, tokens);
  EngineShape shape{cache_type(numerics, settings.cache),
                    {.vocabulary = config.vocabulary,
                     .context = context,
                     .sequences = sequences,
                     .groups = choose_cache_groups(config, context, settings.has_draft_model()),
                     .rope = length_dependence(config)},
                    {.tokens = std::min(tokens, sequences * context),
                     .sequences = sequences,
                     .draft_tokens = settings.draft.empty() ? 0 : settings.draft_tokens}};
  shape.requests.adapters = {settings.adapters.slots, settings.adapters.rank, numerics.activations};
  shape.steps.drafts_ngrams = settings.drafts_ngrams();
  shape.steps.adapter_slots = settings.adapters.slots;
  shape.suppressed = settings.suppressed.ids;
  shape.requests.suppressed = settings.suppressed.counts();
  set_pages(shape, settings.cache_tokens ? pages_for(*settings.cache_tokens) : sequences * pages_for(context));
  if (settings.context && shape.requests.context < context) {
    reject("a cache of {} tokens cannot hold a context of {}; raise --cache-tokens", *settings.cache_tokens, context);
  }
  return shape;
}

int64_t EngineShape::fit_states(int64_t slot_bytes, int64_t page_bytes, const EngineSettings& settings,
                                const DeviceInfo& device, int64_t room) {
  constexpr int64_t kFurtherSnapshots = 16;
  const int64_t whole = usable(room, device);
  const int64_t for_pages = requests.cache_pages * page_bytes;
  const int64_t share = whole - (settings.cache_tokens ? for_pages : std::min(for_pages, whole / 2));
  const int64_t least = 2 * std::min(requests.sequences, kMostBeams) + steps.draft_tokens;
  const int64_t most = 2 * requests.sequences + std::min(requests.sequences * steps.draft_tokens, kMostRowsWithDrafts) +
                       (settings.share_prefixes ? kFurtherSnapshots : 0);
  requests.state_slots = std::clamp(share / slot_bytes, least, most);
  requests.sequences = steps.sequences = std::min(requests.sequences, requests.state_slots / 2);
  set_pages(*this, requests.cache_pages);
  return requests.state_slots * slot_bytes;
}

void EngineShape::fit_cache(int64_t page_bytes, const EngineSettings& settings, const DeviceInfo& device,
                            int64_t room) {
  if (settings.cache_tokens) return;
  const int64_t share = usable(room, device);
  const int64_t least = pages_for(settings.context.value_or(std::min<int64_t>(requests.context, 1024)));
  RequestLimits fitted = requests;
  fitted.cache_pages = std::clamp<int64_t>(share / page_bytes, 1, requests.cache_pages);
  while (fitted.most_pages() < least) fitted.cache_pages = std::min(fitted.cache_pages * 9 / 8 + 1, least);
  set_pages(*this, fitted.cache_pages);
}

EngineShape EngineShape::of_draft(const ModelConfig& draft, DType activations) const {
  EngineShape shape = *this;
  shape.kept_layers.clear();
  if (draft.is_draft_head()) shape.cache = activations;  // calibration has no hidden states to give it
  shape.steps.tokens += steps.sequences;
  shape.steps.adapter_slots = 0;
  return shape;
}

std::string EngineShape::describe() const {
  const std::string windows = requests.groups.windowed > 0 ? fmt::format(", and more past the window of {}",
                                                                         format_count(requests.groups.window))
                                                           : "";
  const std::string states =
      requests.state_slots > 0 ? ", and " + format_count(requests.state_slots, "recurrent state") : "";
  return fmt::format("{} tokens in {}{}; a context of {}; up to {} at once",
                     format_count(requests.cache_pages * kPageSize),
                     is_fp8(cache)         ? "FP8"
                     : cache == DType::f32 ? "FP32"
                                           : "BF16",
                     windows + states, format_count(requests.context), format_count(requests.sequences, "sequence"));
}

}  // namespace octavo
