#include "train/objectives/teacher_translations.h"

#include "core/log.h"
#include "data/file_search.h"
#include "data/formats/language_codes.h"
#include "data/line_stream.h"
#include "data/token_cache.h"
#include "infer/translation_progress.h"
#include "infer/translation_queue.h"
#include "io/checksum.h"
#include "io/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

LanguagePair pair_of(const Translation& translation, const DataSettings& data) {
  LanguagePair asked{data.rows.from, data.rows.to};
  const std::string named = LanguagePair{language_of_file(data.train.source)}.canonical().from;
  const auto starts_there = [&](const LanguagePair& pair) { return pair.from == named; };
  if (asked.from.empty() && std::ranges::any_of(translation.pairs, starts_there)) asked.from = named;
  try {
    return translation.resolve(asked);
  } catch (const InputError& error) {
    reject("--teacher: {}, with --from and --to", error.what());
  }
}

void translate(Engine& engine, const ModelFolder& teacher, const fs::path& source, const TranslateOptions& options,
               StagedFile& out) {
  const std::vector<std::string> lines = read_lines(source);
  const Translator translator(teacher, engine.limits());
  TranslationQueue queue(engine, translator);
  TranslationProgress progress;
  TranslationProgress::Done done;
  translate_each(
      queue, lines.size(), [&](size_t index) { queue.add(lines[index], options); },
      [&](const Translated& result) {
        // An empty line drops the pair, which is better than teaching a student to run on.
        const std::string line = (result.unended + result.omitted > 0 ? "" : result.text) + '\n';
        out.write(std::as_bytes(std::span(line)));
        done = {done.lines + 1, queue.output_tokens(),
                static_cast<double>(done.lines + 1) / static_cast<double>(lines.size())};
        progress.update(done);
      });
  progress.finish(done);
}

}  // namespace

Input translate_with_teacher(Backend& backend, const ModelFolder& teacher, const TrainSettings& settings) {
  const DataSettings& data = settings.data;
  const CorpusFile source = find_file(data.train.source);
  const TranslateOptions options{pair_of(trained_translation(teacher), data), Splitting::lines,
                                 settings.objective.teacher_beams.value()};
  const Numerics numerics = settings.step.teacher_numerics();
  Checksum key;
  key.add(fmt::format("{} {} {} {} {} {} {}", teacher.open_weights().fingerprint(), teacher.tokenizer().fingerprint(),
                      checksum_of_file(source.path), options.pair.from, options.pair.to, options.beams,
                      name_of(settings.step.precision.compute)));
  const fs::path target = choose_cache_folder(data.cache) / "translations-v1" / (key.hex() + ".txt");
  if (!fs::exists(target)) {
    note("The teacher translates {} from {} to {}, with {}.", source.path, options.pair.from, options.pair.to,
         format_count(options.beams, "beam"));
    create_folder(target.parent_path());
    StagedFile file(target);
    Engine engine(backend, teacher, numerics, {});
    translate(engine, teacher, source.path, options, file);
    file.commit();
  }
  Input input{.name = "the teacher's translations of " + source.path,
              .kind = Input::Kind::parallel,
              .files = {source, find_file(target)},
              .options = data.rows,
              .both_directions = data.both_directions};
  input.options.from = options.pair.from;
  input.options.to = options.pair.to;
  return input;
}

}  // namespace octavo
