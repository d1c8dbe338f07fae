#pragma once

#include <optional>
#include <string>

#include "infer/schedule/request.h"

namespace octavo {

class ModelFolder;

/// How to decode, as far as a caller or a model says.
struct DecodingOptions {
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> length_penalty;

  bool operator==(const DecodingOptions&) const = default;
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
  std::optional<double> temperature() const { return own_.temperature; }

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
