#pragma once

#include <optional>
#include <string>

#include "infer/schedule/request.h"

namespace octavo {

class ModelFolder;

/// How to decode, as far as a caller or a model says.
struct DecodingOptions {
  std::array<std::optional<double>, kSamplingOptions.size()> sampling;  ///< in that table's order
  std::optional<double> length_penalty;

  std::optional<double>& operator[](std::string_view name) { return sampling.at(index_of(name)); }
  std::optional<double> operator[](std::string_view name) const { return sampling.at(index_of(name)); }
  bool operator==(const DecodingOptions&) const = default;

 private:
  static size_t index_of(std::string_view name);
};

/// What a model's generation_config.json asks of the requests that do not say otherwise.
class GenerationConfig {
 public:
  /// Asks nothing.
  GenerationConfig() = default;
  /// Refuses a value that cannot be meant, and names its key.
  explicit GenerationConfig(const ModelFolder& folder);

  /// For the engine that will run the requests.
  const SuppressedTokens& suppressed() const { return suppressed_; }
  std::optional<double> temperature() const { return own_["temperature"]; }

  /// Sets all of a request's decoding but its seed and its beams, which must be set already. `usual_temperature` is for
  /// when neither the caller nor the model gives one.
  void apply(const DecodingOptions& asked, double usual_temperature, Request& request) const;

  /// If the model asks anything: says how this request is decoded, and warns of what is not implemented.
  void announce(const Request& request) const;

 private:
  DecodingOptions own_;
  SuppressedTokens suppressed_;
  std::string unimplemented_;  ///< keys that would change the output
  bool asks_anything_ = false;
};

}  // namespace octavo
