#pragma once

#include <filesystem>
#include <memory>

#include "octavo/generate.h"
#include "octavo/translate.h"

namespace octavo::v1 {

struct LoadOptions {
  Device device = Device::automatic;
  Precision precision = Precision::automatic;
  Precision cache_precision = Precision::automatic;  ///< FP8 or BF16; by default as `precision`
  std::optional<int64_t> context{};        ///< the most tokens of a prompt and its output; by default the model's
  std::optional<int64_t> cache_tokens{};   ///< by default up to most of a GPU's free memory
  std::optional<int64_t> max_sequences{};  ///< that run at once; each beam is one
  Flags flags{};  ///< `generation-config`, and those under "FP8" and "Engine" in `generate --help`
  /// LoRA adapters over the model, by name. The requests of one batch may each choose another.
  std::map<std::string, std::filesystem::path> adapters{};
  std::optional<int64_t> max_adapters{};  ///< held at once; by default those above. More make room for `load_adapter`
  std::optional<int64_t> max_adapter_rank{};  ///< by default the highest above, and at least 64 with such room
};

struct ModelInfo {
  std::string device;
  Precision precision = Precision::automatic;  ///< as it was chosen
  int64_t context = 0;
  int64_t vocabulary = 0;
  bool can_chat = false;
  std::vector<LanguagePair> language_pairs;  ///< that it was trained to translate
};

/// A model on a device, ready to run. Threads may share one: their calls take turns, so a batch is the way to run
/// many requests at once. It stays usable after an InputError, and after a callback has thrown.
class Model {
 public:
  /// `name` is a Hugging Face folder or hub name, a run folder, a checkpoint or an adapter.
  explicit Model(const std::filesystem::path& name, const LoadOptions& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  const ModelInfo& info() const;

  /// With the tokens that the tokenizer puts before a text, such as BOS.
  std::vector<int32_t> tokenize(std::string_view text) const;
  /// Special tokens give no text.
  std::string detokenize(std::span<const int32_t> ids) const;

  /// Into the room that `max_adapters` left. An adapter of this name is replaced, which needs that room too.
  void load_adapter(const std::string& name, const std::filesystem::path& folder);
  void unload_adapter(const std::string& name);

  Completion generate(const Prompt& prompt, const GenerateOptions& options = {});
  /// In order. None runs if one is refused.
  std::vector<Completion> generate_batch(const std::vector<Request>& requests);

  /// A sentence that fails in a second search too brings a TranslationError, once all the others are translated.
  Translation translate(std::string_view text, const TranslateOptions& options = {});
  /// In order.
  std::vector<Translation> translate_batch(const std::vector<std::string>& texts, const TranslateOptions& options = {});
  /// Writes `out` in the format of `document`, which its suffix tells, even if it then throws a TranslationError. The
  /// result has no `text`.
  Translation translate_document(const std::filesystem::path& document, const std::filesystem::path& out,
                                 const TranslateOptions& options = {});

 private:
  class State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace octavo::v1
