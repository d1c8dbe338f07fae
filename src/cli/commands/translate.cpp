#include <unistd.h>

#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "cli/translation_flags.h"
#include "core/error.h"
#include "core/log.h"
#include "data/formats/term_table.h"
#include "infer/replica_pool.h"
#include "options/data_flags.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"
#include "options/translator_flags.h"
#include "parallel/world.h"
#include "translate/engine/documents.h"
#include "translate/engine/language_choice.h"
#include "translate/engine/translation_queue.h"

namespace octavo::cli {
namespace {

void print_lines(std::span<const Translated> results) {
  std::string text;
  for (const Translated& result : results) text += result.text + '\n';
  print_in_passing(text);
}

nlohmann::ordered_json json_of(std::span<const TranslatedSentence> sentences) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const auto& [source, text, confidence, is_from_memory, alternatives] : sentences)
    list.push_back({{"source", source},
                    {"text", text},
                    {"confidence", confidence},
                    {"from_memory", is_from_memory},
                    {"alternatives", alternatives}});
  return list;
}

/// One JSON object, which is printed as its translations come so that none need be kept.
class JsonStream {
 public:
  explicit JsonStream(const TranslateOptions& options) : options_(options) {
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
      ++sources_[result.from];
      if (options_.alternatives > 0) rest_["alternatives"].push_back(result.alternatives);
      if (options_.lists_sentences) rest_["sentences"].push_back(json_of(result.sentences));
    }
    print_in_passing(text);
  }

  void close(const nlohmann::ordered_json& others, bool finished) {
    rest_["finished"] = finished;
    rest_.update(others);
    if (options_.pair.from.empty()) {
      rest_["detected"] = sources_;
      if (!sources_.empty())
        rest_["from"] = std::ranges::max_element(sources_, {}, [](const auto& one) { return one.second; })->first;
    }
    print("]," + json_line(rest_).substr(1));  // the object is open already
  }

 private:
  const TranslateOptions& options_;
  int64_t lines_ = 0;
  std::map<std::string, int64_t> sources_;  ///< how many lines are in each
  nlohmann::ordered_json rest_;             ///< the keys after the translations
};

LanguagePair choose_pair(const Translation& translation, const LanguagePair& asked) {
  try {
    return resolve_languages(translation, asked);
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
  note("Translating {}to {}.{}",
       options.pair.from.empty() ? "" : fmt::format("from {} ", translator.translation().name_of(options.pair.from)),
       translator.translation().name_of(options.pair.to), is_typed ? " Type a line, and end with Ctrl-D." : "");

  const bool shows_progress = !is_typed && isatty(STDOUT_FILENO) == 0;
  if (!as_json) return translate_lines(input, queue, options, {print_lines, shows_progress});
  JsonStream stream(options);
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

/// Returns the exit status. `fields` are for the JSON.
int translate_file(DocumentFiles& files, RequestRunner& engine, const Translator& translator,
                   const TranslateOptions& options, bool as_json, nlohmann::ordered_json fields) {
  TranslationQueue queue(engine, translator);
  TranslationPlan plan = translator.plan(std::move(files.content), options);
  const int64_t count = std::ssize(plan.sentences);
  const Translated result = translate_document(queue, std::move(plan), {});
  files.out.write_whole(result.text);
  fields.update({{"from", result.from},
                 {"translated", count},
                 {"unended", result.unended},
                 {"omitted", result.omitted},
                 {"failed", result.failed_sources}});
  if (options.lists_sentences) fields["sentences"] = json_of(result.sentences);
  note("Translated {} from {}.", format_count(count, "sentence"), translator.translation().name_of(result.from));
  if (as_json) print_json(fields);
  if (result.failed())
    note("error: {}, in a second search too: {}. The document is written all the same", result.why_failed(),
         result.list_failed());
  return result.failed() ? 1 : 0;
}

void add_content_flags(Flags& flags, TranslateOptions& options, std::filesystem::path& glossary) {
  using content::TagHandling;
  flags.section("Content");
  flags.path("glossary", glossary, "Terms to use: two columns, source and target, as CSV or TSV").placeholder = "FILE";
  flags.choice("tag-handling", options.tags.handling,
               {{"off", TagHandling::none}, {"html", TagHandling::html}, {"xml", TagHandling::xml}},
               "Read each line as markup");
  flags.texts("ignore-tags", options.tags.ignored, "Elements that are not translated").placeholder = "TAG";
  flags.texts("splitting-tags", options.tags.splitting, "Elements that end a sentence").placeholder = "TAG";
  flags.texts("non-splitting-tags", options.tags.non_splitting, "Elements that never do").placeholder = "TAG";
  flags.choice("outline-detection", options.tags.detects_outline, {{"on", true}, {"off", false}},
               "In XML, let an element that stands beside no text end a sentence");
  flags.toggle("preserve-formatting", options.preserves_formatting,
               "Keep each sentence's first case, and add no full stop");
  flags.choice("formality", options.formality,
               {{"default", Formality::usual}, {"more", Formality::more}, {"less", Formality::less}},
               "Of the forms of address, if the model has learned it");
  flags.text("text-context", options.context, "Text that helps such a model, and is not translated");
  flags.integer("alternatives", options.alternatives, {0, kMostTranslationAlternatives},
                "With --json, give up to so many other translations");
  flags.toggle("sentences", options.lists_sentences, "With --json, list each sentence with its confidence");
}

}  // namespace

int translate_command(Arguments arguments) {
  TranslateOptions options;
  bool whole_lines = false;
  std::filesystem::path document;
  std::filesystem::path out;
  std::filesystem::path glossary;
  CommandLine flags("translate", "Translate each line of standard input, or a document.",
                    "octavo translate --model runs/translator --from en --to de < news.en > news.de");
  flags.text("from", options.pair.from, "The source language; with --to alone, it is detected").placeholder = "L";
  flags.text("to", options.pair.to, "The target language, unless only one fits").placeholder = "L";
  flags.path("document", document, "A file of text, HTML, Markdown, DOCX, PPTX, XLSX, SRT, XLIFF or PO").placeholder =
      "FILE";
  flags.path("out", out, "Its translation, in the same format").placeholder = "FILE";
  flags.toggle("no-split", whole_lines, "Translate each line whole, and not a sentence at a time");
  std::string encoding;
  add_encoding_flag(flags, encoding);
  TranslatorFlags translator_flags(flags);
  add_beam_flags(flags, options);
  TrainedModel model(flags);
  add_content_flags(flags, options, glossary);
  for (const char* name : {"no-split", "tag-handling", "alternatives"}) flags.rivals("document", name);
  EngineSettings settings;
  add_engine_flags(flags, settings);
  LayoutSettings layout;
  add_layout_flags(flags, layout);
  if (!flags.parse(arguments)) return 0;
  if (!document.empty() && out.empty()) reject("--document needs --out, the file for its translation");
  if (document.empty() && !out.empty())
    reject("--out is for the translation of a --document; name that, or write lines with `> {}`", out.string());
  if (const std::optional<int> launched = launch_ranks(layout, Stopping::at_once)) return *launched;
  check_beams(options, settings);
  options.splitting = whole_lines ? Splitting::lines : Splitting::sentences;

  const ModelFolder folder = model.open_folder();
  if ((options.alternatives > 0 || options.lists_sentences) && !flags.json())
    reject("--alternatives and --sentences show only with --json; add it");
  const content::TagOptions& tags = options.tags;
  if (tags.handling == content::TagHandling::none && document.empty() &&
      tags.ignored.size() + tags.splitting.size() + tags.non_splitting.size() > 0)
    reject("tags are known by name only under --tag-handling; add it");
  Translation translation = translator_flags.require(folder);
  options.pair = choose_pair(translation, options.pair);
  if (!glossary.empty())
    options.glossary = std::make_shared<content::Glossary>(read_terms(glossary, encoding, options.pair));
  TranslationMemory memory = translator_flags.read_memory(translation, options.pair, encoding);
  std::optional<DocumentFiles> files;
  if (!document.empty() && world().leads())
    files.emplace(document, out, DocumentOptions{options.pair.to, encoding, tags});
  const std::unique_ptr<Backend> backend = model.open_device();
  const Mesh mesh = mesh_for(folder.config(), layout, *backend);
  Engine engine(*backend, folder, model.numerics_for(*backend, folder), settings, mesh);
  const Translator translator(folder, engine.limits(), folder.tokenizer(), std::move(translation), std::move(memory));
  translator.check(options);
  const nlohmann::ordered_json others{{"from", options.pair.from},
                                      {"to", options.pair.to},
                                      {"device", backend->info().name},
                                      {"precision", name_of(model.precision().compute)}};
  std::vector<int64_t> failed;
  int status = 0;
  pool_engines(engine, mesh, [&](RequestRunner& all) {
    if (files) {
      status = translate_file(*files, all, translator, options, flags.json(), others);
      return;
    }
    LineStream input(STDIN_FILENO, "standard input", encoding);
    failed = translate_input(input, all, translator, options, flags.json(), others);
  });
  if (failed.empty()) return status;
  // Not thrown, which would end the other ranks and mpirun before all the output had passed through it.
  note(
      "error: the translation of {} failed, in a second search too: {}. All other lines are written; reword these, or "
      "train the model further",
      format_count(failed.size(), "line"), list_numbers(failed));
  return 1;
}

}  // namespace octavo::cli
