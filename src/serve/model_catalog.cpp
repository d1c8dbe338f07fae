#include "serve/model_catalog.h"

#include <algorithm>
#include <ctime>

#include "serve/errors.h"

namespace octavo::serve {
namespace {

constexpr size_t kLongestModelName = 256;

void check_adapter_name(const std::string& name) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (name.empty() || name.size() > kLongestModelName || !std::ranges::all_of(name, is_visible))
    reject("an adapter's name must have 1 to {} ASCII letters, digits or signs, and no space", kLongestModelName);
}

}  // namespace

ModelCatalog::ModelCatalog(ServedModel base, ModelFolder folder, MakeTranslator make_translator,
                           AdapterSettings settings)
    : base_(std::make_shared<ServedModel>(std::move(base))),
      folder_(std::move(folder)),
      make_translator_(std::move(make_translator)),
      settings_(std::move(settings)),
      slots_(base_->limits.adapters.slots) {}

std::vector<ModelCatalog::Model> ModelCatalog::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<Model> models{base_};
  for (const auto& [name, model] : adapters_) models.push_back(model);
  return models;
}

ModelCatalog::Model ModelCatalog::find(const std::string& name) const {
  if (name == base_->name) return base_;
  const std::lock_guard lock(mutex_);
  const auto found = adapters_.find(name);
  return found == adapters_.end() ? nullptr : found->second;
}

ModelCatalog::Model ModelCatalog::named(const std::string& name) const {
  if (Model model = find(name)) return model;
  const std::lock_guard lock(mutex_);
  if (name.empty() || !has_had_adapters_) return base_;
  refuse_unknown(name);
}

void ModelCatalog::refuse_unknown(const std::string& name) const {
  throw HttpError(404,
                  fmt::format("there is no model {}; this server has {}, and /v1/models lists any adapters of it", name,
                              base_->name),
                  "model");
}

ModelCatalog::Model ModelCatalog::default_of(const Client& client) const {
  const auto own = settings_.defaults.find(client.key_name);
  if (own == settings_.defaults.end()) return base_;
  if (Model model = find(own->second)) return model;
  throw HttpError(404, fmt::format("this key's adapter {} is not loaded", own->second));
}

ModelCatalog::Model ModelCatalog::load(const std::string& name, const std::filesystem::path& folder, bool replaces,
                                       const Upload& upload) {
  check_adapter_name(name);
  const std::lock_guard loading(loading_);
  if (name == base_->name || (!replaces && find(name)))
    throw HttpError(409, fmt::format("a model named {} is served already; choose another name", name));
  const ModelFolder adapted = folder_.with_adapter(folder);
  const auto weights = std::make_shared<AdapterWeights>(read_adapter_weights(folder_, adapted, base_->limits.adapters));
  const auto model = std::make_shared<ServedModel>(*base_);
  model->name = name;
  model->loaded = std::time(nullptr);
  model->prompter = base_->prompter.for_adapter(adapted);
  const Tokenizer& tokenizer = model->prompter.tokenizer();
  if (adapted.config().translation || tokenizer.chat_fingerprint() != base_->prompter.tokenizer().chat_fingerprint())
    model->translator = make_translator_(adapted, tokenizer);
  model->adapter = slots_.assign(*weights);
  if (!model->adapter) {
    throw HttpError(409, fmt::format("all {} slots hold adapters; unload one, and let its requests end",
                                     base_->limits.adapters.slots));
  }
  upload(weights);
  const std::lock_guard lock(mutex_);
  has_had_adapters_ = true;
  return adapters_[name] = model;
}

void ModelCatalog::unload(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (adapters_.erase(name) == 0) throw HttpError(404, fmt::format("there is no adapter {}", name), "lora_name");
}

void ModelCatalog::require_admin(const Client& client) const {
  if (settings_.folder.empty())
    throw HttpError(403, "this server's adapters are fixed; start it with --adapter-dir to change them");
  if (std::ranges::count(settings_.admins, client.key_name) == 0)
    throw HttpError(403, "this key may not load or unload adapters; use one that --adapter-admin names");
}

std::filesystem::path ModelCatalog::within_folder(const std::string& path) const {
  // One answer for all cases, so that it tells nothing of what lies outside.
  std::error_code error;
  const std::filesystem::path root = std::filesystem::canonical(settings_.folder, error);
  for (const std::filesystem::path& place : {root / path / "adapter", root / path}) {
    std::filesystem::path folder = std::filesystem::canonical(place, error);
    const bool is_inside = !error && !root.empty() && std::ranges::mismatch(root, folder).in1 == root.end();
    if (is_inside && path.find('\0') == std::string::npos && std::filesystem::exists(folder / kAdapterConfig, error))
      return folder;
  }
  throw HttpError(400, "lora_path names no adapter within the server's --adapter-dir", "lora_path");
}

}  // namespace octavo::serve
