#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/dry_run.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "cli/translation_flags.h"
#include "core/error.h"
#include "core/log.h"
#include "io/file.h"
#include "model/hf/stored_codes.h"
#include "options/data_flags.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"
#include "parallel/world.h"
#include "train/evaluation/translation_quality.h"
#include "translate/pieces.h"

namespace octavo::cli {
namespace {

nlohmann::ordered_json to_json(const Evaluation& result, const Dataset& data) {
  nlohmann::ordered_json json{{"loss", result.loss},
                              {"perplexity", std::exp(result.loss)},
                              {"bits_per_byte", result.bits_per_byte},
                              {"tokens", result.tokens}};
  if (data.has_examples()) {
    json["examples"] = data.total(&InputReport::examples);
    json["long_examples"] = data.total(&InputReport::too_long);
  }
  return json;
}

std::string to_text(const Evaluation& result, const Dataset& data) {
  return fmt::format("loss {:.4f}, perplexity {:.2f}, {:.4f} bits a byte, over {} tokens{}\n", result.loss,
                     std::exp(result.loss), result.bits_per_byte, format_count(result.tokens),
                     data.has_examples() ? " of " + format_count(data.total(&InputReport::examples), "example") : "");
}

nlohmann::ordered_json to_json(const TranslationQuality& quality) {
  nlohmann::ordered_json json{{"bleu", quality.mean(&Scores::bleu)}, {"chrf", quality.mean(&Scores::chrf)}};
  if (quality.pairs.size() == 1) json.update(json_of_scores(quality.pairs[0].scores));
  json["sentences"] = quality.translations.size();
  json["divided"] = quality.divided;
  json["unended"] = quality.unended;
  json["omitted"] = quality.omitted;
  json["retried"] = quality.retried;
  json["failed_lines"] = quality.failed;
  for (const auto& [pair, scores] : quality.pairs) {
    json["pairs"].push_back({{"from", pair.from}, {"to", pair.to}});
    json["pairs"].back().update(json_of_scores(scores));
  }
  return json;
}

std::string to_text(const TranslationQuality& quality) {
  std::string text;
  for (const auto& [pair, scores] : quality.pairs)
    text += cli::to_text(scores, fmt::format("{} to {}: ", pair.from, pair.to));
  if (quality.pairs.size() == 1) return text;
  return text +
         fmt::format("mean: BLEU {:.2f}, chrF {:.2f}\n", quality.mean(&Scores::bleu), quality.mean(&Scores::chrf));
}

struct QualityFlags {
  explicit QualityFlags(Flags& flags) {
    flags.section("Translations");
    flags.toggle("loss-only", loss_only, "Do not translate, and so give no BLEU and chrF");
    flags.path("save-translations", file, "A file for them, a line each");
    flags.rivals("loss-only", "save-translations");
    flags.toggle("timed", options.timed, "Give their speed too, which differs from call to call");
    add_beam_flags(flags, options.search);
    add_bootstrap_flags(flags, options.scoring);
    add_engine_flags(flags, options.engine);
  }

  bool loss_only = false;
  std::filesystem::path file;
  QualityOptions options;
};

void check_translations_file(const std::filesystem::path& path, std::span<const Input> inputs) {
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent))
    reject("--save-translations {} is a folder; name a file", path.string());
  for (const Input& input : inputs) input.refuse_as_output(path, "--save-translations");
  constexpr std::array kOfModelsAndRuns{".json", ".jsonl", ".safetensors", ".jinja", ".toml"};
  if (std::filesystem::exists(path, absent) &&
      std::ranges::find(kOfModelsAndRuns, path.extension()) != kOfModelsAndRuns.end()) {
    reject("--save-translations {} exists and is no plain text; name another file", path.string());
  }
}

void save(const TranslationQuality& quality, OutputFile& file) {
  std::string text;
  for (const std::string& translation : quality.translations) text += on_one_line(translation) + '\n';
  file.write_whole(text);
}

}  // namespace

int eval_command(Arguments arguments) {
  DataSettings data;
  EvaluationRows rows;
  CommandLine flags("eval", "Measure a model's loss on text or examples, and its BLEU and chrF on translations.",
                    "octavo eval --model runs/books --data held-out/");
  flags.integer("seq", rows.length, kSizes, "Tokens in a row; by default as in training, or more for long examples");
  flags.integer("batch", rows.count, kSizes, "Rows at a time");
  DataFlags data_flags(flags, data);
  flags.rivals("data", "valid");
  for (const char* name : {"data", "source", "target"}) {
    for (const char* other : {"valid", "valid-source", "valid-target"}) flags.alternatives(name, other);
  }
  TrainedModel model(flags);
  QualityFlags wanted(flags);
  LayoutSettings layout;
  add_layout_flags(flags, layout);
  if (!flags.parse(arguments)) return 0;
  if (const std::optional<int> status = launch_ranks(layout, Stopping::at_once)) return *status;
  check_beams(wanted.options.search, wanted.options.engine);
  data_flags.finish();
  if (data.train.empty() && data.valid.empty()) flags.require("data");
  if (!data.train.empty() && !data.valid.empty()) {
    reject("--data and --source cannot be given with --valid or --valid-source; measure one set at a time");
  }
  if (!data.mix.empty()) warn("--mix does nothing here: every token counts once");

  const ModelFolder folder = model.open_folder();
  std::vector<Input> inputs = find_measured_inputs(data.valid.empty() ? data.train : data.valid, data);
  if (!wanted.file.empty()) check_translations_file(wanted.file, inputs);
  const std::unique_ptr<Backend> backend = model.open_device();
  const Mesh mesh = mesh_for(folder.config(), layout, *backend);
  const EvaluationJob job =
      world().made_by_leader_first([&] { return prepare_evaluation(folder, std::move(inputs), data, rows); });
  require_translations(data.rows, !job.translated_inputs.empty());
  Numerics numerics = data_flags.dry_run() ? model.precision().numerics() : model.numerics_for(*backend, folder);
  if (numerics.as_stored) numerics.weights = lossless_type(folder.open_weights());
  if (data_flags.dry_run()) {
    const Memory memory = plan_evaluation(*backend, folder.config(), numerics, job.shape, mesh);
    const DryRun shown{job.tokenizer, job.data, nullptr, job.shape, memory};
    flags.json() ? print_json(shown.to_json()) : print(shown.to_text());
    return 0;
  }

  std::optional<OutputFile> file;
  if (!wanted.file.empty() && world().leads()) {
    if (job.translated_inputs.empty()) reject("--save-translations needs translations among the data; leave it out");
    file.emplace(wanted.file);  // before the work, which a bad path would waste
  }
  const Evaluation result = evaluate(*backend, folder, numerics, job, mesh);
  if (!flags.json()) print(to_text(result, job.data));

  EngineSettings& engine = wanted.options.engine;
  if (!engine.context && rows.length > folder.config().context) engine.context = rows.length;
  const std::vector<TranslationRow> pairs = wanted.loss_only ? std::vector<TranslationRow>() : translation_rows(job);
  for (const char* name : {"cache-precision", "draft", "beams"}) {
    if (pairs.empty() && flags.given(name))
      warn("--{} does nothing here: it is for translating, not for the loss", name);
  }
  const TranslationQuality quality =
      pairs.empty() ? TranslationQuality()
                    : measure_translations(*backend, folder, numerics, job, pairs, wanted.options, mesh);
  if (!world().leads()) return 0;
  if (file) save(quality, *file);
  if (flags.json()) {
    nlohmann::ordered_json json = to_json(result, job.data);
    if (!pairs.empty()) json.update(to_json(quality));
    if (!pairs.empty() && wanted.options.timed) json["output_tokens_per_second"] = quality.tokens_per_second;
    json["device"] = backend->info().name;
    json["precision"] = name_of(model.precision().compute);
    print_json(json);
  } else if (!pairs.empty()) {
    print(to_text(quality));
    if (wanted.options.timed) print(format_rounded(quality.tokens_per_second) + " tokens written a second\n");
  }
  return 0;
}

}  // namespace octavo::cli
