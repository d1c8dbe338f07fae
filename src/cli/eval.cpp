#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_flags.h"
#include "core/error.h"
#include "core/log.h"
#include "train/evaluate.h"

namespace octavo::cli {

int eval_command(Arguments arguments) {
  std::vector<std::filesystem::path> data;
  std::vector<std::filesystem::path> valid;
  std::filesystem::path cache;
  std::optional<int64_t> sequence;
  std::optional<int64_t> batch;
  Flags flags("eval", "Measure a model's loss on text.", "octavo eval --model runs/books --data held-out/");
  flags.paths("data", data, "Text files or folders");
  flags.paths("valid", valid, "The same as --data");
  flags.integer("seq", sequence, kSizes, "Tokens in a row; by default as in training, or up to 2,048");
  flags.integer("batch", batch, kSizes, "Rows at a time");
  flags.path("cache", cache, "Where tokenized text is kept; by default ~/.cache/octavo");
  flags.rivals("data", "valid");
  TrainedModel model(flags);
  if (!flags.parse(arguments)) return 0;
  if (!flags.given("valid")) flags.require("data");

  const ModelFolder folder = model.open_folder();
  const Corpus corpus = Corpus::open(valid.empty() ? data : valid);
  const std::unique_ptr<Backend> backend = model.open_device();
  const TokenStream text = TokenStream::open(corpus, folder.tokenizer(), choose_cache_folder(cache));
  const Evaluation result = evaluate(*backend, folder, model.precision().numerics(), {sequence, batch}, text);

  const double perplexity = std::exp(result.loss);
  if (flags.json()) {
    print_json({{"loss", result.loss},
                {"perplexity", perplexity},
                {"bits_per_byte", result.bits_per_byte},
                {"tokens", result.tokens},
                {"device", backend->info().name},
                {"precision", name_of(model.precision().compute)}});
  } else {
    print(fmt::format("loss {:.4f}, perplexity {:.2f}, {:.4f} bits a byte, over {} tokens\n", result.loss, perplexity,
                      result.bits_per_byte, format_count(result.tokens)));
  }
  return 0;
}

}  // namespace octavo::cli
