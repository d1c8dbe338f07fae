#include "model/arch/rope_spec.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "model/arch/family.h"

namespace octavo {
namespace {

constexpr std::array kRopeTypes{"default", "linear", "llama3", "yarn", "dynamic", "longrope"};

double turns_in_original_context(const RopeSpec& rope, double frequency) {
  return static_cast<double>(rope.original_context) * frequency / (2 * std::numbers::pi);
}

/// 1 for a pair that keeps its frequency. YaRN's ramp runs along the pairs, where Llama 3's runs along their turns.
double yarn_share_kept(const RopeSpec& rope, double pairs, double pair) {
  const auto pair_with = [&](double turns) {
    return pairs * std::log(turns_in_original_context(rope, 1) / turns) / std::log(rope.theta);
  };
  const double first =
      std::max(rope.truncates ? std::floor(pair_with(rope.most_turns)) : pair_with(rope.most_turns), 0.0);
  const double last =
      std::min(rope.truncates ? std::ceil(pair_with(rope.fewest_turns)) : pair_with(rope.fewest_turns), 2 * pairs - 1);
  return 1 - (pair - first) / (last == first ? 0.001 : last - first);
}

void read_yarn(const ConfigFields& fields, RopeSpec& rope) {
  rope.fewest_turns = fields.positive("beta_slow", 1);
  rope.most_turns = fields.positive("beta_fast", 32);
  rope.truncates = fields.flag("truncate", true);
  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(rope.factor, 1.0)); };
  const double own = fields.number("mscale", 0);
  const double of_all = fields.number("mscale_all_dim", 0);
  rope.magnitude =
      fields.positive("attention_factor", own != 0 && of_all != 0 ? magnitude(own) / magnitude(of_all) : magnitude(1));
}

void read_longrope(const ConfigFields& fields, int64_t pairs, RopeSpec& rope) {
  for (const char* key : {"short_mscale", "long_mscale"}) fields.expect_unset(key);
  rope.short_factors = fields.positives("short_factor", pairs);
  rope.long_factors = fields.positives("long_factor", pairs);
  rope.magnitude = fields.positive("attention_factor", longrope_magnitude(rope.factor, rope.original_context));
}

}  // namespace

double longrope_magnitude(double factor, int64_t original_context) {
  return std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(std::max<int64_t>(original_context, 2)));
}

std::vector<double> RopeSpec::frequencies(int64_t head_size, bool is_long) const {
  const auto count = static_cast<double>(pairs(head_size));
  const double base = alpha > 0 && !is_long && count > 1 ? theta * std::pow(alpha, count / (count - 1)) : theta;
  const auto frequency_of = [&](size_t pair) {
    const double plain = std::pow(base, -static_cast<double>(pair) / count);
    const auto keeping = [&](double share) { return std::lerp(plain / factor, plain, std::clamp(share, 0.0, 1.0)); };
    switch (kind) {
      case RopeKind::linear: return plain / factor;
      case RopeKind::llama3:
        return keeping((turns_in_original_context(*this, plain) - fewest_turns) / (most_turns - fewest_turns));
      case RopeKind::yarn: return keeping(yarn_share_kept(*this, count, static_cast<double>(pair)));
      case RopeKind::longrope: return plain / (is_long ? long_factors : short_factors)[pair];
      default: return plain;
    }
  };
  std::vector<double> all(pairs(head_size));
  for (size_t pair = 0; pair < all.size(); ++pair) all[pair] = frequency_of(pair);
  return all;
}

nlohmann::json rope_parameters(const ConfigFields& config, double usual_theta) {
  nlohmann::json rope{{"rope_theta", config.positive("rope_theta", usual_theta)}};
  if (config.has("partial_rotary_factor")) rope["partial_rotary_factor"] = config.positive("partial_rotary_factor");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (config.has(key)) rope.update(config.object(key).content());
  }
  if (config.has("original_max_position_embeddings"))
    rope["original_max_position_embeddings"] = config.size("original_max_position_embeddings", kLongestContext);
  return rope;
}

RopeSpec read_rope(const ConfigFields& fields, int64_t head_size, int64_t context) {
  const char* type_key = fields.has("rope_type") ? "rope_type" : "type";
  fields.expect_one_of(type_key, {"default", "linear", "llama3", "yarn", "dynamic", "longrope"});
  RopeSpec rope{
      fields.positive("rope_theta"),
      static_cast<RopeKind>(std::ranges::find(kRopeTypes, fields.text(type_key, "default")) - kRopeTypes.begin()),
      fields.positive("partial_rotary_factor", 1)};
  const auto turned = static_cast<int64_t>(static_cast<double>(head_size) * std::min(rope.rotated_share, 2.0));
  if (turned < 2 || turned > head_size || turned % 2 != 0)
    fields.refuse("partial_rotary_factor",
                  fmt::format("must leave an even number of the head's {} columns", head_size));
  if (rope.kind == RopeKind::plain) return rope;

  if (rope.kind != RopeKind::linear) {
    rope.original_context = rope.kind == RopeKind::dynamic
                                ? context
                                : fields.size("original_max_position_embeddings", kLongestContext, context);
  }
  const bool follows_contexts = rope.kind == RopeKind::yarn || rope.kind == RopeKind::longrope;
  rope.factor =
      follows_contexts
          ? fields.positive("factor", static_cast<double>(context) / static_cast<double>(rope.original_context))
          : fields.positive("factor");
  if (rope.kind == RopeKind::yarn) read_yarn(fields, rope);
  if (rope.kind == RopeKind::longrope) read_longrope(fields, rope.pairs(head_size), rope);
  if (rope.kind != RopeKind::llama3) return rope;
  rope.fewest_turns = fields.positive("low_freq_factor");
  rope.most_turns = fields.positive("high_freq_factor");
  if (rope.most_turns <= rope.fewest_turns) fields.refuse("high_freq_factor", "must be above \"low_freq_factor\"");
  return rope;
}

nlohmann::json rope_parameters(const RopeSpec& rope) {
  nlohmann::json out{{"rope_type", kRopeTypes.at(static_cast<size_t>(rope.kind))}, {"rope_theta", rope.theta}};
  if (rope.rotated_share != 1) out["partial_rotary_factor"] = rope.rotated_share;
  if (rope.kind != RopeKind::plain) out["factor"] = rope.factor;
  if (rope.original_context > 0 && rope.kind != RopeKind::dynamic)
    out["original_max_position_embeddings"] = rope.original_context;
  if (rope.kind == RopeKind::llama3)
    out.update({{"low_freq_factor", rope.fewest_turns}, {"high_freq_factor", rope.most_turns}});
  if (rope.kind == RopeKind::yarn)
    out.update(
        {{"beta_slow", rope.fewest_turns}, {"beta_fast", rope.most_turns}, {"attention_factor", rope.magnitude}});
  if (!rope.truncates) out["truncate"] = false;
  if (rope.kind == RopeKind::longrope)
    out.update({{"short_factor", rope.short_factors},
                {"long_factor", rope.long_factors},
                {"attention_factor", rope.magnitude}});
  if (rope.alpha > 0) out["alpha"] = rope.alpha;
  return out;
}

void write_rope(const RopeSpec& rope, nlohmann::json& config) {
  config.update({{"rope_theta", rope.theta}, {"rope_parameters", rope_parameters(rope)}});
  if (rope.kind != RopeKind::plain) config["rope_scaling"] = rope_parameters(rope);
  if (rope.rotated_share != 1) config["partial_rotary_factor"] = rope.rotated_share;
}

}  // namespace octavo
