#include <nlohmann/json.hpp>

#include "core/log.h"
#include "data/cache/token_cache.h"
#include "data/files/file_search.h"
#include "data/tokenized.h"
#include "infer/engine.h"
#include "io/checksum.h"
#include "io/file.h"
#include "text/utf8.h"
#include "train/model_choice.h"
#include "translate/engine/translation_queue.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

LanguagePair pair_of(const Translation& translation, const DataSettings& data) {
  const LanguagePair asked{data.rows.from.empty() ? language_named_by(data.train.source, translation) : data.rows.from,
                           data.rows.to.empty() ? language_named_by(data.train.target, translation) : data.rows.to};
  try {
    return translation.resolve(asked);
  } catch (const InputError& error) {
    reject("--teacher: {}, with --from and --to", error.what());
  }
}

std::vector<std::string> read_sources(const DataSettings& data, const LanguagePair& pair) {
  const Input input{.kind = Input::Kind::parallel,
                    .files = {find_file(data.train.source)},
                    .options = {.from = pair.from,
                                .to = pair.to,
                                .skip_bad_rows = data.rows.skip_bad_rows,
                                .use = RowUse::prompts,
                                .encoding = data.rows.encoding}};
  std::vector<std::string> lines;
  report_left_out(data.train.source, read_rows(input, [&](DataRow row, const RowReader& /*reader*/) {
                    lines.push_back(std::move(std::get<TranslationRow>(row).source));
                  }));
  return lines;
}

/// Their faults should not wait for the translation.
void check_rows(const Inputs& inputs, const LanguagePair& pair) {
  const auto ignore = [](const DataRow& /*row*/, const RowReader& /*reader*/) {};
  for (const Input& input : inputs.train) {
    if (input.has_examples()) read_rows(input, ignore);
  }
  for (Input input : inputs.valid) {
    if (input.kind != Input::Kind::parallel) continue;
    input.options.from = pair.from;  // its own may follow only from the training data
    input.options.to = pair.to;
    read_rows(input, ignore);
  }
}

void translate(Engine& engine, const ModelFolder& teacher, std::span<const std::string> lines,
               const TranslateOptions& options, StagedFile& out) {
  const Translator translator(teacher, engine.limits());
  TranslationQueue queue(engine, translator);
  size_t written = 0;
  translate_each(
      queue, lines.size(), [&](size_t index) { queue.add(lines[index], options); },
      [&](const Translated& result) {
        // An empty target drops the pair, which is better than teaching a student to run on.
        const std::string target = result.failed() ? "" : replace_invalid_utf8(result.text);
        const std::string line = nlohmann::json{{"source", lines[written++]}, {"target", target}}.dump() + '\n';
        out.write(std::as_bytes(std::span(line)));
      });
}

}  // namespace

Input translate_with_teacher(Backend& backend, const ModelFolder& teacher, const TrainSettings& settings,
                             const Inputs& others) {
  const DataSettings& data = settings.data;
  const CorpusFile source = find_file(data.train.source);
  // A pair that fails is dropped, so that all of the data comes from the search that was asked for.
  const TranslateOptions options{.pair = pair_of(trained_translation(teacher), data),
                                 .splitting = Splitting::lines,
                                 .beams = settings.objective.teacher_beams.value(),
                                 .retries = false};
  const std::vector<std::string> lines = read_sources(data, options.pair);
  const std::string key = checksum_of_text(fmt::format(
      "{} {} {} {} {} {}{}", teacher.open_weights().fingerprint(), teacher.tokenizer().fingerprint(),
      checksum_of_file(source.path), options.pair.from, options.pair.to, options.beams, data.rows.encoding));
  const fs::path target = choose_cache_folder(data.cache) / "translations-v1" / (key + ".jsonl");
  if (!fs::exists(target)) {
    check_rows(others, options.pair);
    note("The teacher translates {} from {} to {}, with {}.", source.path, options.pair.from, options.pair.to,
         format_count(options.beams, "beam"));
    create_folder(target.parent_path());
    StagedFile file(target);
    // Whatever the student's precision is, so that runs which differ only in that get the same data.
    const Numerics numerics{
        .activations = DType::bf16, .weights = DType::bf16, .fp8_blocks = backend.info().why_no_fp8.empty()};
    Engine engine(backend, teacher, numerics, {});
    translate(engine, teacher, lines, options, file);
    file.commit();
  }
  return {.name = "the teacher's translations of " + source.path,
          .kind = Input::Kind::rows,
          .files = {find_file(target)},
          .options = {.from = options.pair.from, .to = options.pair.to, .skip_bad_rows = data.rows.skip_bad_rows},
          .directions = data.both_directions ? Input::Directions::both : Input::Directions::given};
}

}  // namespace octavo
