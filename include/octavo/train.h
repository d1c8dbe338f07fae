#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "octavo/base.h"

namespace octavo::v1 {

struct Data {
  std::vector<std::filesystem::path> paths{};  ///< files or folders, of plain text or of rows
  std::filesystem::path source{};              ///< text to translate, a sentence a line
  std::filesystem::path target{};              ///< its translation, line for line
};

struct TrainStep {
  int64_t step = 0;  ///< from 1
  int64_t steps = 0;
  double loss = 0;
  double lr = 0;
  double grad_norm = 0;
  double tokens_per_second = 0;
  bool skipped = false;  ///< as not finite
  std::optional<double> valid_loss;
};

/// Each is the flag of `octavo train` of the same name. What is left out comes from `config`, then from the run that is
/// resumed, and then from that command's defaults.
struct TrainOptions {
  std::string model{};  ///< a trained model or its hub name, a config.json, or a preset
  std::filesystem::path out{};
  std::filesystem::path config{};
  bool resume = false;

  Data data{};
  Data valid{};
  std::string from{};  ///< the languages of translations; by default the files say
  std::string to{};
  std::filesystem::path tokenizer{};
  std::optional<int64_t> vocab{};

  std::optional<int64_t> steps{};
  std::optional<double> epochs{};
  std::optional<int64_t> batch{};
  std::optional<int64_t> seq{};
  std::optional<int64_t> accumulate{};
  std::optional<double> lr{};
  std::optional<int64_t> seed{};
  std::optional<int64_t> lora_rank{};
  std::optional<int64_t> save_every{};
  Device device = Device::automatic;
  Precision precision = Precision::automatic;
  Flags flags{};  ///< any others

  /// Gets each step, on the caller's thread. Returning false saves a checkpoint and stops, after any step under way.
  std::function<bool(const TrainStep&)> on_step{};
};

struct TrainResult {
  bool finished = false;        ///< or else `on_step` stopped it, and `resume` goes on
  std::filesystem::path model;  ///< the final model, or the checkpoint that it stopped at
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  std::optional<double> loss;        ///< of the last step, if that was finite
  std::optional<double> valid_loss;  ///< of `model`
  std::string device;
  Precision precision = Precision::automatic;  ///< that the run ended in
};

/// Does what `octavo train` does, and writes the same run folder. It leaves signals to the caller.
TrainResult train(const TrainOptions& options);

}  // namespace octavo::v1
