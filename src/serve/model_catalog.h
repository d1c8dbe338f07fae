#pragma once

#include <functional>
#include <map>

#include "infer/adapters/adapter_weights.h"
#include "serve/client.h"
#include "serve/served_model.h"

namespace octavo::serve {

struct AdapterSettings {
  std::filesystem::path folder;                 ///< from which adapters may be loaded while serving; empty for none
  std::vector<std::string> admins;              ///< the names of the keys that may do so
  std::map<std::string, std::string> defaults;  ///< for DeepL's routes, by the name of a key
};

/// The base and its adapters, by their names. A request holds its model, so an adapter that is unloaded keeps its slot
/// until those end. Safe to share between threads.
class ModelCatalog {
 public:
  using Model = std::shared_ptr<const ServedModel>;
  /// Null where the folder is no translator.
  using MakeTranslator = std::function<std::shared_ptr<const Translator>(const ModelFolder&, const Tokenizer&)>;
  /// Takes an adapter's weights to the engine, ahead of any later request.
  using Upload = std::function<void(std::shared_ptr<const AdapterWeights>)>;

  ModelCatalog(ServedModel base, ModelFolder folder, MakeTranslator make_translator, AdapterSettings settings);

  const ServedModel& base() const { return *base_; }
  /// The base comes first.
  std::vector<Model> all() const;
  /// Null if there is none.
  Model find(const std::string& name) const;
  /// For a request's `model`, which may be empty. Until there has been an adapter, any name means the base.
  Model named(const std::string& name) const;
  [[noreturn]] void refuse_unknown(const std::string& name) const;
  Model default_of(const Client& client) const;

  Model load(const std::string& name, const std::filesystem::path& folder, bool replaces, const Upload& upload);
  void unload(const std::string& name);

  /// Refuses a client that may not load and unload.
  void require_admin(const Client& client) const;
  /// Refuses a client's path that leads out of the operator's folder.
  std::filesystem::path within_folder(const std::string& path) const;

 private:
  Model base_;
  ModelFolder folder_;
  MakeTranslator make_translator_;
  AdapterSettings settings_;
  AdapterSlotPool slots_;
  std::mutex loading_;  ///< one adapter at a time is in host memory
  mutable std::mutex mutex_;
  std::map<std::string, Model> adapters_;
  bool has_had_adapters_ = false;
};

}  // namespace octavo::serve
