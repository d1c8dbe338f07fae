#include <nlohmann/json.hpp>

#include "model/arch/family.h"

namespace octavo::families {

Family gpt2() {
  const auto read = [](const ConfigFields& fields) {
    fields.expect_one_of("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    fields.expect("scale_attn_weights", true);
    fields.expect("scale_attn_by_inverse_layer_idx", false);
    fields.expect("add_cross_attention", false);
    // transformers takes the common names too, and lets them win.
    const auto key = [&](const char* common, const char* own) { return fields.has(common) ? common : own; };
    const int64_t size = fields.size(key("hidden_size", "n_embd"), kLargestWidth, 768);
    const int64_t heads = fields.size(key("num_attention_heads", "n_head"), kMostHeads, 12);
    if (size % heads != 0) fields.refuse(key("num_attention_heads", "n_head"), "must divide the hidden size");
    const double dropout =
        fields.number("attn_pdrop", 0) + fields.number("embd_pdrop", 0) + fields.number("resid_pdrop", 0);
    const UniformConfig config{
        .model = {.vocabulary = 50257,
                  .hidden_size = size,
                  .context = fields.size(key("max_position_embeddings", "n_positions"), kLongestContext, 1024),
                  .final_norm = {NormKind::layer, fields.positive("layer_norm_epsilon", 1e-5)},
                  .learned_positions = true,
                  .tied_embeddings = fields.flag("tie_word_embeddings", true),
                  .asks_for_dropout = dropout > 0},
        .layers = fields.size(key("num_hidden_layers", "n_layer"), kMostLayers, 12),
        .attention = {.heads = {heads, heads, size / heads}, .rope = {}, .qkv_bias = true, .out_bias = true},
        .mlp = {fields.size("n_inner", kLargestWidth, 4 * size), ActivationKind::gelu, true}};
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    out.update({{"n_embd", config.hidden_size},
                {"n_layer", config.layers.size()},
                {"n_head", config.layers.front().attention().heads.queries},
                {"n_inner", config.layers.front().mlp().intermediate_size},
                {"n_positions", config.context},
                {"activation_function", "gelu_new"},
                {"layer_norm_epsilon", config.final_norm.epsilon},
                {"attn_pdrop", 0.0},
                {"embd_pdrop", 0.0},
                {"resid_pdrop", 0.0}});
  };
  const WeightNames names{.optional_prefix = "transformer.",
                          .layer_prefix = "transformer.h.",
                          .modules = {{"embedding", {"transformer.wte"}},
                                      {"positions", {"transformer.wpe"}},
                                      {"head", {"lm_head"}},
                                      {"final_norm", {"transformer.ln_f"}},
                                      {"attention_norm", {"ln_1"}},
                                      {"qkv", {"attn.c_attn"}},
                                      {"out", {"attn.c_proj"}},
                                      {"mlp_norm", {"ln_2"}},
                                      {"up", {"mlp.c_fc"}},
                                      {"down", {"mlp.c_proj"}}},
                          .transposed = true};
  return {"gpt2", "GPT2LMHeadModel", names, read, write};
}

}  // namespace octavo::families
