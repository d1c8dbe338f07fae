#include "cli/commands.h"
#include "cli/output.h"
#include "cli/translation_flags.h"
#include "data/scored_files.h"
#include "options/data_flags.h"
#include "options/shared_flags.h"

namespace octavo::cli {

int score_command(Arguments arguments) {
  std::filesystem::path hypotheses;
  std::vector<std::filesystem::path> references;
  ScoreOptions options;
  CommandLine flags("score", "Measure the BLEU and chrF of translations, as sacreBLEU does.",
                    "octavo score --hyp output.de --ref test.de");
  flags.path("hyp", hypotheses, "The translations, a line each");
  flags.paths("ref", references, "Their references, line for line; a file for each set");
  std::string encoding;
  add_encoding_flag(flags, encoding);
  flags.choice(
      "tokenize", options.units,
      {{"auto", std::nullopt}, {"13a", BleuUnits::words}, {"char", BleuUnits::characters}, {"zh", BleuUnits::chinese}},
      "How BLEU divides the text, as in sacreBLEU; auto goes by the references' script");
  add_bootstrap_flags(flags, options);
  UnusedDevice unused(flags);
  std::filesystem::path model;
  flags.path("model", model, "Not used, since scoring needs none");
  if (!flags.parse(arguments)) return 0;
  flags.require("hyp");
  flags.require("ref");

  const std::vector<ScoredSentence> sentences = read_scored_files(hypotheses, references, encoding);
  const Scores scores = score_corpus(sentences, options);
  flags.json() ? print_json(json_of_scores(scores)) : print(to_text(scores, ""));
  return 0;
}

}  // namespace octavo::cli
