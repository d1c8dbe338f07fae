#include <nlohmann/json.hpp>

#include "model/arch/family.h"

namespace octavo {
namespace {

ModelConfig read(const ConfigFields& fields) {
  fields.expect_one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  fields.expect("scale_attn_weights", true);
  fields.expect("scale_attn_by_inverse_layer_idx", false);
  fields.expect("add_cross_attention", false);
  // transformers takes the common names too, and lets them win.
  const auto key = [&](const char* common, const char* own) { return fields.has(common) ? common : own; };
  const int64_t width = fields.size(key("hidden_size", "n_embd"), kLargestWidth, 768);
  const int64_t heads = fields.size(key("num_attention_heads", "n_head"), kMostHeads, 12);
  if (width % heads != 0) fields.refuse(key("num_attention_heads", "n_head"), "must divide the width");
  return {.vocabulary = 50257,
          .width = width,
          .layers = fields.size(key("num_hidden_layers", "n_layer"), kMostLayers, 12),
          .heads = {heads, heads, width / heads},
          .mlp_width = fields.size("n_inner", kLargestWidth, 4 * width),
          .context = fields.size(key("max_position_embeddings", "n_positions"), kLongestContext, 1024),
          .norm = NormKind::layer,
          .norm_epsilon = fields.positive("layer_norm_epsilon", 1e-5),
          .activation = ActivationKind::gelu,
          .learned_positions = true,
          .qkv_bias = true,
          .out_bias = true,
          .mlp_bias = true,
          .tied_embeddings = fields.flag("tie_word_embeddings", true),
          .asks_for_dropout =
              fields.number("attn_pdrop", 0) + fields.number("embd_pdrop", 0) + fields.number("resid_pdrop", 0) > 0};
}

void write(const ModelConfig& config, nlohmann::json& out) {
  out.update({{"architectures", {"GPT2LMHeadModel"}},
              {"n_embd", config.width},
              {"n_layer", config.layers},
              {"n_head", config.heads.queries},
              {"n_inner", config.mlp_width},
              {"n_positions", config.context},
              {"activation_function", "gelu_new"},
              {"layer_norm_epsilon", config.norm_epsilon},
              {"attn_pdrop", 0.0},
              {"embd_pdrop", 0.0},
              {"resid_pdrop", 0.0}});
}

std::vector<StoredWeight> gpt2_weights(const ModelConfig& config) {
  std::vector<StoredWeight> table{{"transformer.wte.weight", "embedding"}, {"transformer.wpe.weight", "positions"}};
  if (!config.tied_embeddings) table.push_back({"lm_head.weight", "head.weight"});
  const auto norm = [&](const std::string& name, const std::string& parameter) {
    table.push_back({name + ".weight", parameter + ".gain"});
    table.push_back({name + ".bias", parameter + ".bias"});
  };
  const auto linear = [&](const std::string& name, const std::string& parameter) {
    table.push_back({.name = name + ".weight", .parameter = parameter + ".weight", .transposed = true});
    table.push_back({name + ".bias", parameter + ".bias"});
  };
  norm("transformer.ln_f", "final_norm");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string ours = "layers." + std::to_string(layer) + ".";
    const std::string theirs = "transformer.h." + std::to_string(layer) + ".";
    norm(theirs + "ln_1", ours + "attention_norm");
    linear(theirs + "attn.c_attn", ours + "qkv");
    linear(theirs + "attn.c_proj", ours + "out");
    norm(theirs + "ln_2", ours + "mlp_norm");
    linear(theirs + "mlp.c_fc", ours + "up");
    linear(theirs + "mlp.c_proj", ours + "down");
  }
  return table;
}

}  // namespace

Family gpt2_family() { return {"gpt2", "transformer.", read, write, gpt2_weights}; }

}  // namespace octavo
