#include "train/step/fp8_cast_stats.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/convert.h"
#include "ops/block_scales.h"

namespace octavo {
namespace {

using Counts = std::array<uint64_t, CountCodes::kMagnitudes>;

/// Under this scale, only zero becomes zero.
constexpr float kHugeScale = 0x1p100F;

const Tensor& codes_of(const Layouts& out) { return out.fp8 ? out.fp8 : out.fp8_transposed; }

bool is_counted(const Layouts& out) { return out.label != kNoLabel && codes_of(out); }

std::array<float, CountCodes::kMagnitudes> values_of(DType format) {
  std::array<uint8_t, CountCodes::kMagnitudes> codes{};
  std::iota(codes.begin(), codes.end(), 0);
  std::array<float, CountCodes::kMagnitudes> values{};
  load_floats(codes.data(), format, values);
  return values;
}

/// On the device while a cast is counted.
struct Reading {
  Scale scale;
  Counts counts{};
};

/// Counts the codes that `write` leaves in each output. It gets the outputs with these multipliers for their scales.
std::vector<Reading> read(const Context& context, std::span<const Layouts> outputs, std::span<const float> multipliers,
                          const Inspector::Trial& write) {
  const Arena::Scope scope(context.scratch);
  const int64_t count = std::ssize(outputs);
  auto* place = static_cast<Reading*>(context.scratch.bytes(count * int64_t{sizeof(Reading)}));
  std::vector<Reading> readings(count);
  std::vector<Layouts> tried(count);
  for (int64_t i = 0; i < count; ++i) {
    const Layouts& out = outputs[i];
    if (!is_counted(out)) continue;
    readings[i].scale = {1 / multipliers[i], multipliers[i], 0, fp8_largest(codes_of(out).dtype)};
    tried[i] = {.fp8 = out.fp8, .fp8_transposed = out.fp8_transposed, .scale = &place[i].scale, .record_amax = true};
  }
  if (!context.scratch.dry()) context.backend.upload<Reading>(readings, place);
  write(tried);
  for (int64_t i = 0; i < count; ++i) {
    if (is_counted(outputs[i])) context.run(CountCodes{codes_of(outputs[i]), place[i].counts.data()});
  }
  return context.scratch.dry() ? readings : context.backend.download(place, count);
}

}  // namespace

void Fp8CastStats::inspect(const Context& context, std::span<const Layouts> outputs, const Trial& trial,
                           const Backend::Work& run) {
  if (std::ranges::none_of(outputs, is_counted)) return run();
  const std::vector<float> huge(outputs.size(), kHugeScale);
  const std::vector<Reading> sources = read(context, outputs, huge, trial);

  // What is cut off under a scale still shows under half of it.
  std::vector<float> halves(outputs.size(), 1);
  bool saturates = false;
  for (size_t i = 0; i < outputs.size() && !context.scratch.dry(); ++i) {
    if (!is_counted(outputs[i])) continue;
    const Scale& source = sources[i].scale;
    halves[i] = outputs[i].scale != nullptr ? context.backend.download(outputs[i].scale, 1).front().multiplier / 2
                                            : block_scale(source.amax).multiplier / 2;
    saturates = saturates || source.amax * halves[i] > source.largest * 0.51F;
  }
  const std::vector<Reading> halved =
      saturates ? read(context, outputs, halves, trial) : std::vector<Reading>(outputs.size());
  const std::vector<Reading> casts = read(context, outputs, halves, [&](std::span<const Layouts> /*tried*/) { run(); });

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_counted(outputs[i])) continue;
    const Tensor& codes = codes_of(outputs[i]);
    const auto values = values_of(codes.dtype);
    const auto zeros = static_cast<int64_t>(sources[i].counts[0]);
    const int64_t flushed = std::max<int64_t>(static_cast<int64_t>(casts[i].counts[0]) - zeros, 0);
    const size_t subnormals = codes.dtype == DType::e4m3 ? 8 : 4;
    const auto first = casts[i].counts.begin();
    const double coarse = std::accumulate(first + 1, first + subnormals, static_cast<double>(flushed));

    Tally& tally = tallies_[outputs[i].label];
    tally.values += codes.size();
    tally.nonzero += codes.size() - zeros;
    tally.flushed += flushed;
    tally.rounding += coarse * values[1] * values[1] / 12;
    for (size_t code = 0; code < values.size() && std::isfinite(values[code]); ++code) {
      tally.squares += static_cast<double>(casts[i].counts[code]) * values[code] * values[code];
      if (values[code] > sources[i].scale.largest / 2) tally.saturated += static_cast<int64_t>(halved[i].counts[code]);
    }
    const float amax = absolute_max({&sources[i].scale.amax, 1}, tally.amax);
    if (tally.scale == 0 || amax != tally.amax) tally.scale = 2 * halves[i];
    tally.amax = amax;
  }
}

std::vector<TensorHealth> Fp8CastStats::results() const {
  std::vector<TensorHealth> tensors;
  for (size_t label = 0; label < names_.size(); ++label) {
    const Tally& tally = tallies_[label];
    if (tally.values == 0) continue;
    const std::string& name = names_[label];
    tensors.push_back(
        {.name = shown_name(name),
         .amax = tally.amax,
         .scale = tally.scale,
         .saturated = static_cast<double>(tally.saturated) / static_cast<double>(tally.values),
         .flushed = static_cast<double>(tally.flushed) / static_cast<double>(std::max<int64_t>(tally.nonzero, 1)),
         .underflow = tally.rounding == 0 ? 0 : std::min(std::sqrt(tally.rounding / tally.squares), 1.0)});
  }
  return tensors;
}

}  // namespace octavo
