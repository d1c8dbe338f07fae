#include "model/hf/adapter.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "core/error.h"
#include "io/json.h"
#include "model/arch/linear_names.h"
#include "model/arch/mixture_style.h"
#include "model/hf/hub_model.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMergeIt = "merge the adapter with PEFT's merge_and_unload(), and name the merged model";
constexpr const char* kGateUpPattern = R"(.*\.gate_up_proj)";

void refuse_variants(const ConfigFields& fields, const nlohmann::json& json) {
  const std::string problem = fmt::format("Octavo reads only plain LoRA; {}", kMergeIt);
  if (fields.text("peft_type") != "LORA") fields.refuse("peft_type", problem);
  if (fields.text("bias", "none") != "none") fields.refuse("bias", problem);
  for (const char* key :
       {"use_dora", "modules_to_save", "lora_bias", "use_qalora", "layer_replication", "trainable_token_indices",
        "use_bdlora", "alora_invocation_tokens", "arrow_config", "kasa_config", "monteclora_config"}) {
    if (fields.is_set(key)) fields.refuse(key, problem);
  }
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (fields.is_set(key) && (json[key].size() > 1 || !json[key].contains(kGateUpPattern)))
      fields.refuse(key, problem);
  }
  // The other ways to start, such as PiSSA, change the base's own weights.
  const nlohmann::json start = json.value("init_lora_weights", nlohmann::json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    fields.refuse("init_lora_weights", problem);
  }
}

}  // namespace

fs::path Adapter::base_name() const {
  const std::string pinned = base + "@" + revision;
  return names_hub_model(base) && names_hub_model(pinned) ? pinned : base;
}

Adapter read_adapter(const fs::path& folder) {
  const nlohmann::json json = read_json(folder / kAdapterConfig);
  const ConfigFields fields(json, (folder / kAdapterConfig).string());
  refuse_variants(fields, json);
  const std::string base = fields.text("base_model_name_or_path");
  if (base.empty()) fields.refuse("base_model_name_or_path", "must be the folder or the hub name of the base model");
  const int64_t rank = fields.size("r", kLargestWidth, 8);
  const double alpha = fields.number("lora_alpha", 8);
  const auto scale_of = [&](double own_alpha, int64_t own_rank) {
    const auto divisor = static_cast<double>(own_rank);
    return static_cast<float>(own_alpha / (fields.flag("use_rslora", false) ? std::sqrt(divisor) : divisor));
  };
  const auto pattern = [&](const char* key) { return fields.is_set(key) ? fields.object(key) : fields; };
  Adapter adapter{folder, base, fields.text("revision", ""), rank, scale_of(alpha, rank)};
  adapter.gate_up_rank = pattern("rank_pattern").size(kGateUpPattern, kLargestWidth, rank);
  adapter.gate_up_scale = scale_of(pattern("alpha_pattern").number(kGateUpPattern, alpha), adapter.gate_up_rank);
  if (const fs::path file = folder / kBaseRecord; fs::exists(file)) {
    const nlohmann::json record = read_json(file);
    adapter.base_fingerprint = ConfigFields(record, file.string()).text("fingerprint", "");
  }
  return adapter;
}

AdapterFile::AdapterFile(Adapter adapter, std::string_view optional_prefix)
    : adapter_(std::move(adapter)), optional_prefix_(optional_prefix), tensors_({adapter_.folder / kAdapterWeights}) {
  if (tensors_.left().empty())
    reject("{} holds no tensors; save the adapter again", (adapter_.folder / kAdapterWeights).string());
}

std::optional<LowRankChange> AdapterFile::take(const StoredWeight& weight, const Parameter& whole) {
  if (whole.experts > 0) {
    if (!stacks_.contains(whole.name)) stacks_[whole.name] = take_stack(whole);
    std::optional<LowRankChange> change = stacks_[whole.name];
    if (change) change->first = weight.first;
    if (change || weight.stacked > 0) return change;
  }
  std::optional<LowRankChange> change = take_factors(module_of(weight));
  if (!change && whole.experts == 0) change = take_factors(loaded_module(weight));
  if (!change) return {};
  change->transposed = weight.transposed;
  return fitted(*change, kind_of(weight) == "gate_up_proj", weight.count > 0 ? weight.count : whole.rows, whole.cols);
}

std::optional<LowRankChange> AdapterFile::take_stack(const Parameter& stack) {
  const std::string module = loaded_module(stack.parts.front());
  const int64_t outputs = stack.rows / stack.experts;
  // PEFT wraps the module once for each parameter that it adapts. Where that is one, only the shapes tell which.
  std::optional<LowRankChange> change = is_gate_up(stack) ? take_factors(module + ".base_layer") : std::nullopt;
  const auto has_side = [&](char letter, size_t axis, int64_t size) {
    const auto found = tensors_.left().find(fmt::format("base_model.model.{}.lora_{}.weight", module, letter));
    return found != tensors_.left().end() && found->second.shape.size() == 2 && found->second.shape[axis] == size;
  };
  if (!change && (!is_gate_up(stack) || (has_side('A', 1, stack.cols) && has_side('B', 0, outputs))))
    change = take_factors(module);
  if (!change) return {};
  change->experts = stack.experts;
  return fitted(*change, is_gate_up(stack), outputs, stack.cols);
}

LowRankChange AdapterFile::fitted(LowRankChange change, bool is_gate_up, int64_t outputs, int64_t inputs) const {
  const int64_t ranks = change.experts * (is_gate_up ? adapter_.gate_up_rank : adapter_.rank);
  check(change.a, {ranks, inputs});
  check(change.b, {outputs, ranks});
  change.scale = is_gate_up ? adapter_.gate_up_scale : adapter_.scale;
  return change;
}

std::optional<LowRankChange> AdapterFile::take_factors(const std::string& module) {
  const auto factor = [&](char letter) {
    const auto named = [&](std::string_view stem) {
      return tensors_.take(fmt::format("base_model.model.{}.lora_{}.weight", stem, letter));
    };
    std::optional<FileTensor> found = named(module);
    return found || !module.starts_with(optional_prefix_) ? found : named(module.substr(optional_prefix_.size()));
  };
  const std::optional<FileTensor> a = factor('A');
  const std::optional<FileTensor> b = factor('B');
  if (!a && !b) return {};
  if (!a || !b) (a ? a : b)->refuse(fmt::format("has no lora_{} beside it; save the adapter again", a ? 'B' : 'A'));
  return LowRankChange{*a, *b};
}

void AdapterFile::check(const FileTensor& factor, const std::vector<int64_t>& shape) const {
  if (!factor.is_plain()) {
    factor.refuse(fmt::format("is {}; save the adapter in FP32, BF16 or FP16", factor.dtype_name));
  }
  if (factor.shape != shape) {
    factor.refuse(fmt::format("is {}, but the rank and {} make it {}; correct \"r\" or the base in {}",
                              describe_shape(factor.shape), adapter_.base, describe_shape(shape), kAdapterConfig));
  }
}

void AdapterFile::finish() const {
  if (tensors_.left().empty()) return;
  tensors_.left().begin()->second.refuse(
      fmt::format("is not the lora_A or lora_B of a linear layer of {}, and Octavo reads nothing else; {}",
                  adapter_.base, kMergeIt));
}

}  // namespace octavo
