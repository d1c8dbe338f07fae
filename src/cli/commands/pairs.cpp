#include "train/objectives/pairs.h"

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "data/chat_choice.h"
#include "io/byte_reader.h"
#include "io/file.h"
#include "options/data_flags.h"
#include "options/engine_flags.h"
#include "options/objective_flags.h"
#include "options/shared_flags.h"

namespace octavo::cli {

int pairs_command(Arguments arguments) {
  CommandLine flags(
      "pairs", "Make preference pairs: sample a model, and keep each prompt's best and worst answer.",
      "octavo pairs --model runs/en-de --source train.en --target train.de --reward chrf --out pairs.jsonl");
  std::filesystem::path out;
  PairSettings settings;
  flags.path("out", out, "A JSON Lines file, for --objective dpo or cpo");
  add_rollout_flags(flags, settings.rollouts);
  flags.real("temperature", settings.temperature, {0.01, 100}, "Of the samples");
  flags.integer("prompts", settings.prompts, kCounts, "Take only so many, at random");
  flags.integer("seed", settings.seed, kSeeds, "Of that choice and of the samples");
  DataSettings data{.rows = {.use = RowUse::prompts}};
  DataFlags data_flags(flags, data);
  flags.remove({"valid", "valid-source", "valid-target", "valid-split", "mix", "cache", "long-examples", "dry-run"});
  TrainedModel model(flags);
  EngineSettings engine_settings;
  add_engine_flags(flags, engine_settings);
  if (!flags.parse(arguments)) return 0;
  data_flags.finish();
  for (const char* name : {"out", "reward"}) flags.require(name);
  if (data.train.empty()) flags.require("data");
  if (lowercase_suffix(out) != ".jsonl") reject("--out {} is not named as JSON Lines; end it in .jsonl", out.string());

  const ModelFolder folder = model.open_folder();
  const std::unique_ptr<Reward> reward = Reward::open(settings.rollouts.reward);
  const Tokenizer tokenizer = with_chat_template(folder.tokenizer(), data.chat_template).with_chat_day(today());
  const Translation translation =
      choose_translation(data, folder.config().translation, has_own_chat_template(tokenizer));
  std::vector<Input> inputs = find_inputs(data.train, data, {});
  for (Input& input : inputs) {
    assume_trained_languages(input, translation);
    input.refuse_as_output(out, "--out");
  }
  const int64_t context = engine_settings.context.value_or(folder.config().context);
  Items items = Items::read(inputs, ExampleEncoder(tokenizer, translation));
  items.drop_long(context - 1);
  require_translations(data.rows, !items.summary.pairs.empty());
  reward->check(items);
  if (std::filesystem::is_regular_file(out) && !std::filesystem::is_empty(out))
    reject("--out {} exists; name a new file, or delete that one", out.string());
  if (out.has_parent_path()) create_folder(out.parent_path());
  OutputFile file(out);
  const std::unique_ptr<Backend> backend = model.open_device();
  Engine engine(*backend, folder, model.numerics_for(*backend, folder), engine_settings);
  const Pairs pairs = make_pairs(engine, folder, items, *reward, settings);
  if (2 * pairs.unended > pairs.prompts * settings.rollouts.samples)
    warn("most answers did not end, and so are left out; raise --max-tokens, which is {}",
         settings.rollouts.max_tokens);
  if (pairs.count == 0)
    fail("no prompt's samples differ in their reward; raise --temperature or --samples, or check --reward");
  file.write_whole(pairs.lines);
  const std::string text =
      fmt::format("{}: {} from {}, whose samples have a mean reward of {:.4f}\n", out.string(),
                  format_count(pairs.count, "pair"), format_count(pairs.prompts, "prompt"), pairs.mean_reward);
  const nlohmann::ordered_json json{
      {"out", out.string()}, {"prompts", pairs.prompts}, {"pairs", pairs.count}, {"reward", pairs.mean_reward}};
  flags.json() ? print_json(json) : print(text);
  return 0;
}

}  // namespace octavo::cli
