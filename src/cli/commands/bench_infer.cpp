#include <nlohmann/json.hpp>

#include <chrono>

#include "cli/bench_output.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/error.h"
#include "core/log.h"
#include "infer/adapters/adapter_weights.h"
#include "infer/sweep.h"
#include "io/file.h"
#include "model/arch/presets.h"
#include "model/hf/shape.h"
#include "ops/paged.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"

namespace octavo::cli {
namespace {

struct BenchFlags {
  explicit BenchFlags(Flags& flags) {
    flags.text("shape", shape, "For random weights: a config.json, a model, or a preset: " + preset_names())
        .placeholder = "NAME";
    flags.integer("input", workload.input, kSizes, "Tokens in each prompt");
    flags.integer("output", workload.output, kSizes, "Tokens in each answer");
    flags.integer("requests", requests, kSizes, "Requests to time; by default one for each client, and at least 4");
    flags.integer("concurrency", concurrency, kSizes,
                  "Clients; by default one for each request, or as many as can run");
    flags.toggle("staggered", workload.staggered, "Start the clients at spread points of a request, for a steady load");
    flags.real("seconds", workload.most_seconds, {0, 1e6}, "Time a steady load for at most so long; 0 for no limit");
    flags.integer("beams", workload.beams, {1, kMostBeams}, "Of each request");
    flags.real("temperature", workload.temperature, {0, 1e6}, "0 is greedy");
    flags.path("schemas", schemas, "A JSON schema on each line, which the requests keep to in turn").placeholder =
        "FILE";
    flags.path("tokenizer", tokenizer, "For --schemas under --shape");
    flags.integer("adapters", adapters.slots, {0, 4096}, "Random LoRA adapters, which the requests take in turn");
    flags.integer("adapter-rank", adapters.rank, {1, 4096}, "Of each of those");
    flags.needs("adapter-rank", "adapters");
    flags.needs("tokenizer", "schemas");
    flags.toggle("profile", workload.profile, "Also show the time of each kind of op, which slows the run").is_setting =
        false;
    flags.toggle("sweep", sweep, "Find the highest steady rate under each bound, in FP8 and in BF16").is_setting =
        false;
    flags.reals("bounds", bounds_ms, {1e-3, 1e6}, "For --sweep, in ms a token").is_setting = false;
    flags.path("chart", chart, "Where --sweep draws its SVG").is_setting = false;
  }

  void add_features(const Flags& flags, EngineSettings& settings) {
    if (flags.given("schemas")) workload.grammars = read_endless_grammars(schemas);
    if (flags.given("schemas") && !flags.given("model")) {
      flags.require("tokenizer");
      settings.tokenizer = load_tokenizer(tokenizer);
    }
    settings.adapters = adapters;
    const auto rank = static_cast<int32_t>(round_up(adapters.rank, kRankStep));
    for (int32_t slot = 0; slot < adapters.slots; ++slot)
      workload.adapters.push_back({slot, rank, static_cast<uint64_t>(slot)});
  }

  void choose_sizes(const RequestLimits& limits) {
    const int64_t fitting = std::clamp<int64_t>(limits.cache_pages / (pages_for(workload.input + workload.output) + 1),
                                                1, limits.sequences);
    concurrency = concurrency.value_or(requests.value_or(std::max<int64_t>(fitting / workload.beams, 1)));
    requests = workload.requests = requests.value_or(std::max<int64_t>(*concurrency, 4));
    workload.concurrency = workload.staggered ? *concurrency : std::min(*concurrency, *requests);
  }

  std::string shape;
  std::filesystem::path schemas;
  std::filesystem::path tokenizer;
  AdapterLimits adapters{.rank = 16};
  Workload workload;
  std::optional<int64_t> requests;
  std::optional<int64_t> concurrency;
  bool sweep = false;
  std::vector<double> bounds_ms{10, 20};
  std::filesystem::path chart = "sweep.svg";
};

/// What is timed: real weights, or random ones.
struct Subject {
  std::optional<ModelFolder> folder;
  ModelConfig config;

  std::unique_ptr<Engine> start(Backend& backend, const Numerics& numerics, const EngineSettings& settings) const {
    auto engine = folder ? std::make_unique<Engine>(backend, *folder, numerics, settings)
                         : std::make_unique<Engine>(backend, config, numerics, settings);
    note("Cache: {}.", engine->describe());
    if (settings.adapters.slots == 0) return engine;
    const auto weights = std::make_shared<AdapterWeights>(random_adapter_weights(config, engine->limits().adapters));
    for (; weights->slot < settings.adapters.slots; ++weights->slot) engine->load_adapter(weights);
    return engine;
  }
};

int64_t context_for(const Workload& workload, const ModelConfig& config, std::optional<int64_t> asked) {
  const int64_t length = workload.input + workload.output;
  const int64_t most = asked.value_or(std::min(length - 1, config.most_positions()) + 1);
  if (length > most) {
    reject("a request has {} tokens, and the context only {}; lower --input or --output", format_count(length),
           format_count(most));
  }
  return most;
}

void warm_up(Engine& engine, Backend& backend, const Workload& workload) {
  benchmark_serving(engine, backend,
                    {workload.input, std::min<int64_t>(workload.output, 4), 1, 1, false, 0, workload.beams});
}

nlohmann::ordered_json to_json(const ServingResult& result) {
  return {{"output_tokens_per_second", result.output_tokens_per_second},
          {"requests_per_second", result.requests_per_second},
          {"ms_per_token", result.token_seconds * 1e3},
          {"ms_per_token_p95", result.slow_token_seconds * 1e3},
          {"first_token_ms", result.first_token_seconds * 1e3},
          {"concurrency", result.concurrency},
          {"timed_seconds", result.seconds},
          {"steps", result.steps},
          {"preemptions", result.preemptions}};
}

std::string to_text(const ServingResult& result) {
  std::string text =
      fmt::format("{} output tokens/s, {:.4g} requests/s", format_count(std::llround(result.output_tokens_per_second)),
                  result.requests_per_second);
  if (!std::isnan(result.token_seconds)) {
    text += fmt::format(", {:.3f} ms a token ({:.3f} for 95%)", result.token_seconds * 1e3,
                        result.slow_token_seconds * 1e3);
  }
  if (!std::isnan(result.first_token_seconds))
    text += fmt::format(", {:.1f} ms to the first", result.first_token_seconds * 1e3);
  return text + "\n";
}

void report_sweep(const std::vector<Curve>& curves, const BenchFlags& options, const CommandLine& flags,
                  const std::string& device) {
  nlohmann::ordered_json json{{"device", device}, {"chart", options.chart.string()}};
  std::string text;
  for (const Curve& curve : curves) {
    nlohmann::ordered_json entry{{"precision", curve.name}};
    for (const ServingResult& point : curve.points) entry["points"].push_back(to_json(point));
    for (const double bound : options.bounds_ms) {
      const ServingResult* best = curve.best_under(bound / 1e3);
      entry["bounds"].push_back(
          {{"ms", bound}, {"output_tokens_per_second", best != nullptr ? best->output_tokens_per_second : 0}});
      text += fmt::format(
          "{} under {:g} ms: {}", curve.name, bound,
          best != nullptr ? format_count(best->concurrency, "client") + ", " + to_text(*best) : "no load\n");
    }
    json["curves"].push_back(entry);
  }
  flags.json() ? print_json(json) : print(text + fmt::format("The chart is in {}.\n", options.chart.string()));
}

}  // namespace

int bench_infer_command(Arguments arguments) {
  CommandLine flags("bench infer", "Time the engine that `serve` runs, on random prompts.",
                    "octavo bench infer --shape llama-8b --input 128 --output 128");
  BenchFlags options(flags);
  TrainedModel model(flags);
  EngineSettings settings{.skips_late_masks = true};
  add_engine_flags(flags, settings);
  flags.rivals("shape", "model");
  for (const char* name : {"requests", "concurrency", "profile"}) flags.rivals("sweep", name);
  for (const char* name : {"bounds", "chart"}) flags.needs(name, "sweep");
  flags.rivals("tokenizer", "model");
  if (!flags.parse(arguments)) return 0;
  Workload& workload = options.workload;
  const bool steady = workload.staggered || options.sweep;
  if (!flags.given("model")) flags.require("shape");
  if (!steady && flags.given("seconds")) reject("--seconds limits a steady load; add --staggered");
  if (steady && (workload.beams > 1 || workload.output < 2)) {
    reject("a steady load is timed token by token, so it needs one beam and an --output of at least 2");
  }

  options.add_features(flags, settings);
  const auto started = std::chrono::steady_clock::now();
  Subject subject{flags.given("model") ? std::optional(model.open_folder()) : std::nullopt};
  subject.config = subject.folder ? subject.folder->config() : read_shape(options.shape);
  settings.context = context_for(workload, subject.config, settings.context);
  const std::unique_ptr<Backend> backend = model.open_device();
  const Numerics numerics =
      subject.folder ? model.numerics_for(*backend, *subject.folder) : model.precision().numerics();
  const std::string& device = backend->info().name;
  const std::string title = fmt::format("{} on {}, {} in and {} out",
                                        subject.folder ? subject.folder->path().filename().string() : options.shape,
                                        device, format_count(workload.input), format_count(workload.output));
  if (options.sweep) {
    OutputFile chart(options.chart);
    std::vector<double> bounds = options.bounds_ms;
    for (double& bound : bounds) bound /= 1e3;
    std::vector<Curve> curves;
    PrecisionSettings precision = model.precision();
    for (const auto& [compute, name] :
         {std::pair{Precision::fp8, "FP8"}, {Precision::bf16, "BF16"}, {Precision::fp32, "FP32"}}) {
      const bool is_usual =
          compute == Precision::bf16 || (compute == Precision::fp8 && backend->info().why_no_fp8.empty());
      if (flags.given("precision") ? compute != model.precision().compute : !is_usual) continue;
      precision.compute = compute;
      const std::unique_ptr<Engine> engine = subject.start(*backend, precision.numerics(), settings);
      warm_up(*engine, *backend, workload);
      curves.push_back({name, sweep_clients(*engine, *backend, workload, bounds)});
    }
    chart.write_whole(draw_curves(curves, bounds, title));
    report_sweep(curves, options, flags, device);
    return 0;
  }

  std::unique_ptr<Engine> engine = subject.start(*backend, numerics, settings);
  warm_up(*engine, *backend, workload);
  const std::chrono::duration<double> start_time = std::chrono::steady_clock::now() - started;
  options.choose_sizes(engine->limits());
  ServingResult result = benchmark_serving(*engine, *backend, workload);
  engine.reset();
  measure_ceilings(*backend, result.profile);
  if (flags.json()) {
    nlohmann::ordered_json json = to_json(result);
    json["start_seconds"] = start_time.count();
    json["device"] = device;
    add_settings_and_profile(json, flags, result.profile);
    print_json(json);
    return 0;
  }
  print(fmt::format("{}, {}, {} from {}; ready in {:.1f} s\n{}", title, name_of(model.precision().compute),
                    format_count(workload.requests, "request"), format_count(workload.concurrency, "client"),
                    start_time.count(), to_text(result)));
  if (workload.profile) print(profile_table(result.profile, "the profiled steps"));
  return 0;
}

}  // namespace octavo::cli
