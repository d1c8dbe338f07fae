#include <unistd.h>

#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "cli/translation_flags.h"
#include "core/error.h"
#include "core/log.h"
#include "infer/replica_pool.h"
#include "options/data_flags.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"
#include "translate/engine/translation_queue.h"

namespace octavo::cli {
namespace {

void print_lines(std::span<const Translated> results) {
  std::string text;
  for (const Translated& result : results) text += result.text + '\n';
  print_in_passing(text);
}

/// One JSON object, which is printed as its translations come so that none need be kept.
class JsonStream {
 public:
  JsonStream() {
    for (const char* key : {"divided_lines", "unended_lines", "omitted_lines", "failed_lines"})
      rest_[key] = nlohmann::ordered_json::array();
    print(R"({"translations":[)");
  }

  void add(std::span<const Translated> results) {
    std::string text;
    for (const Translated& result : results) {
      text += (lines_++ == 0 ? "" : ",") + nlohmann::json(result.text).dump();
      if (result.divided > 0) rest_["divided_lines"].push_back(lines_);
      if (result.unended > 0) rest_["unended_lines"].push_back(lines_);
      if (result.omitted > 0) rest_["omitted_lines"].push_back(lines_);
      if (result.failed()) rest_["failed_lines"].push_back(lines_);
    }
    print_in_passing(text);
  }

  void close(const nlohmann::ordered_json& others, bool finished) {
    rest_["finished"] = finished;
    rest_.update(others);
    print("]," + json_line(rest_).substr(1));  // the object is open already
  }

 private:
  int64_t lines_ = 0;
  nlohmann::ordered_json rest_;  ///< the keys after the translations
};

LanguagePair choose_pair(const ModelFolder& folder, const LanguagePair& asked) {
  const Translation& translation = trained_translation(folder);
  try {
    return translation.resolve(asked);
  } catch (const InputError& error) {
    reject("{}, with --from and --to", error.what());
  }
}

/// `others` are for the JSON. Returns the lines that failed.
std::vector<int64_t> translate_input(LineStream& input, RequestRunner& engine, const Translator& translator,
                                     const TranslateOptions& options, bool as_json,
                                     const nlohmann::ordered_json& others) {
  TranslationQueue queue(engine, translator);
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  note("Translating from {} to {}.{}", translator.translation().name_of(options.pair.from),
       translator.translation().name_of(options.pair.to), is_typed ? " Type a line, and end with Ctrl-D." : "");

  const bool shows_progress = !is_typed && isatty(STDOUT_FILENO) == 0;
  if (!as_json) return translate_lines(input, queue, options, {print_lines, shows_progress});
  JsonStream stream;
  std::vector<int64_t> failed;
  try {
    failed = translate_lines(input, queue, options, {[&](auto results) { stream.add(results); }, shows_progress});
  } catch (const Error&) {
    stream.close(others, false);
    throw;
  }
  stream.close(others, true);
  return failed;
}

}  // namespace

int translate_command(Arguments arguments) {
  TranslateOptions options;
  bool whole_lines = false;
  CommandLine flags("translate", "Translate each line of standard input.",
                    "octavo translate --model runs/translator --from en --to de < news.en > news.de");
  flags.text("from", options.pair.from, "The source language, unless only one fits").placeholder = "L";
  flags.text("to", options.pair.to, "The target language, unless only one fits").placeholder = "L";
  flags.toggle("no-split", whole_lines, "Translate each line whole, and not a sentence at a time");
  std::string encoding;
  add_encoding_flag(flags, encoding);
  add_beam_flags(flags, options);
  TrainedModel model(flags);
  EngineSettings settings;
  add_engine_flags(flags, settings);
  LayoutSettings layout;
  add_layout_flags(flags, layout);
  if (!flags.parse(arguments)) return 0;
  if (const std::optional<int> status = launch_ranks(layout, Stopping::at_once)) return *status;
  check_beams(options, settings);
  options.splitting = whole_lines ? Splitting::lines : Splitting::sentences;

  const ModelFolder folder = model.open_folder();
  options.pair = choose_pair(folder, options.pair);
  const std::unique_ptr<Backend> backend = model.open_device();
  const Mesh mesh = mesh_for(folder.config(), layout, *backend);
  Engine engine(*backend, folder, model.numerics_for(*backend, folder), settings, mesh);
  const Translator translator(folder, engine.limits());
  const nlohmann::ordered_json others{{"from", options.pair.from},
                                      {"to", options.pair.to},
                                      {"device", backend->info().name},
                                      {"precision", name_of(model.precision().compute)}};
  std::vector<int64_t> failed;
  pool_engines(engine, mesh, [&](RequestRunner& all) {
    LineStream input(STDIN_FILENO, "standard input", encoding);
    failed = translate_input(input, all, translator, options, flags.json(), others);
  });
  if (failed.empty()) return 0;
  // Not thrown, which would end the other ranks and mpirun before all the output had passed through it.
  note(
      "error: the translation of {} failed, in a second search too: {}. All other lines are written; reword these, or "
      "train the model further",
      format_count(failed.size(), "line"), list_numbers(failed));
  return 1;
}

}  // namespace octavo::cli
