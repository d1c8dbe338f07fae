#pragma once

#include "model/hf/model_folder.h"
#include "options/flags.h"
#include "train/settings.h"

namespace octavo {

constexpr FlagRange<int64_t> kCounts{1, INT32_MAX};
constexpr FlagRange<int64_t> kSizes{1, int64_t{1} << 20};
constexpr FlagRange<int64_t> kSeeds{0, INT64_MAX};

/// --device and --precision
void add_device_flags(Flags& flags, DeviceChoice& device, PrecisionSettings& precision);

/// For a command that computes nothing, but takes --device and --precision as all do.
struct UnusedDevice {
  explicit UnusedDevice(Flags& flags) { add_device_flags(flags, device, precision); }

  DeviceChoice device = DeviceChoice::automatic;
  PrecisionSettings precision;
};

/// --gpus, --tensor-parallel and --hang-seconds
void add_layout_flags(Flags& flags, LayoutSettings& layout);

void add_step_flags(Flags& flags, StepSettings& step);
/// Once those are read.
bool tunes_adamw(const Flags& flags);

/// The flags of a command that runs a trained model.
class TrainedModel {
 public:
  explicit TrainedModel(Flags& flags);

  /// Those that are empty or automatic are left out.
  void give(const std::filesystem::path& path, DeviceChoice device, Precision precision);

  const std::filesystem::path& path() const { return path_; }
  ModelFolder open_folder() const;
  std::unique_ptr<Backend> open_device();
  /// After `open_device`.
  const PrecisionSettings& precision() const { return precision_; }
  /// Likewise, and before any memory is taken, since it may measure the model's layers.
  Numerics numerics_for(Backend& backend, const ModelFolder& folder);

 private:
  Flags& flags_;
  std::filesystem::path path_;
  DeviceChoice device_ = DeviceChoice::automatic;
  PrecisionSettings precision_;
};

}  // namespace octavo
