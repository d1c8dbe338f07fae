#include "model/arch/draft_head.h"

#include <set>

#include "core/error.h"

namespace octavo {

ModelConfig draft_head_for(const ModelConfig& model) {
  const LayerSpec& layer = model.layers.back();
  const size_t last = model.layers.size() - 1;
  const std::set<size_t> read{std::min<size_t>(2, last / 4), (last + 1) / 2, last};
  UniformConfig head{
      .model = {.family = std::string(kDraftHeadType),
                .vocabulary = model.vocabulary,
                .hidden_size = model.hidden_size,
                .context = model.context,
                .read_layers = {read.begin(), read.end()}},
      .layers = 1,
      .mlp = {layer.mlp().intermediate_size * (layer.mixture() != nullptr ? layer.mixture()->router.top_k : 1)}};
  head.attention.heads = model.attentions().back().heads;
  head.attention.heads.size = round_up(head.attention.heads.size, 2);  // for RoPE
  head.attention.rope.emplace();
  return head.stacked();
}

void check_draft_head(const ModelConfig& head, const ModelConfig& model) {
  if (head.hidden_size == model.hidden_size && head.read_layers.back() < model.layers.size()) return;
  reject(
      "the draft head reads layer {} at a hidden size of {}, and the model has {} layers at {}; train one for this "
      "model",
      head.read_layers.back(), head.hidden_size, model.layers.size(), model.hidden_size);
}

void refuse_draft_head(const ModelConfig& config, std::string_view name) {
  if (!config.is_draft_head()) return;
  reject("{} is a draft head, which cannot run alone; name it with --draft, beside the model that taught it", name);
}

}  // namespace octavo
