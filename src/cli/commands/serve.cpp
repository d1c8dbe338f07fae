#include <algorithm>
#include <csignal>
#include <ctime>

#include "cli/adapter_flags.h"
#include "cli/api_key.h"
#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "cli/translation_flags.h"
#include "core/error.h"
#include "core/log.h"
#include "infer/replica_pool.h"
#include "io/file.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"
#include "options/translator_flags.h"
#include "parallel/world.h"
#include "serve/deepl/state_folder.h"
#include "serve/server.h"

namespace octavo::cli {
namespace {

struct KeyFlags {
  std::string key;
  std::filesystem::path file;
};

void add_server_flags(Flags& flags, serve::ServerSettings& server, KeyFlags& keys) {
  flags.text("host", server.host, "The address to listen on; 0.0.0.0 for all").placeholder = "ADDRESS";
  flags.integer("port", server.port, {0, 65535}, "0 takes a free one");
  flags.text("api-key", keys.key, "What clients must send; by default $OCTAVO_API_KEY").placeholder = "KEY";
  flags.path("api-keys", keys.file, "A line for each client: its name and its key").placeholder = "FILE";
  flags.rivals("api-key", "api-keys");
  flags.toggle("share-across-clients", server.shares_across_clients,
               "Let all clients share cached prefixes, and so learn whether another has sent one");
  flags.integer("max-queue", server.most_waiting, kSizes,
                "With so many choices and sentences waiting, answer 429 to those past their share");
  flags.integer("timeout", server.timeout, {1, 86400},
                "Seconds after which an idle, stalled or trickling connection is closed");
}

/// The last part of --model, so that clients learn no path.
std::string usual_name(const std::filesystem::path& model) {
  std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename() == "model") path = path.parent_path();
  return path.has_filename() ? path.filename().string() : "model";
}

/// The leader's alone. It also decides when the others stop.
std::optional<serve::Listener> open_listener(const serve::ServerSettings& server) {
  if (!world().leads()) {
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, SIG_IGN);
    return {};
  }
  serve::Listener listener(server.host, server.port);
  if (!listener.is_loopback() && server.keys.empty()) {
    warn("there is no key, so anyone who can reach {} can use the model; set OCTAVO_API_KEY", listener.url());
  }
  return listener;
}

/// Keeps a reference to `flags`.
serve::ModelCatalog::MakeTranslator translator_maker(const TranslatorFlags& flags, const RequestLimits& limits,
                                                     TranslationMemory memory) {
  return [&flags, limits, memory = std::make_shared<const TranslationMemory>(std::move(memory))](
             const ModelFolder& folder, const Tokenizer& tokenizer) {
    const std::optional<Translation> translation = flags.find(folder);
    std::shared_ptr<const Translator> made;
    try {
      if (translation) made = std::make_shared<Translator>(folder, limits, tokenizer, *translation, *memory);
    } catch (const InputError& error) {
      if (flags.are_given() || !translation.value().pairs.empty()) throw;
      note("DeepL's routes are off: {}", error.what());  // the chat template may still serve chats
    }
    return made;
  };
}

void announce_ready_model(const RequestRunner& engines, const serve::ServedModel& model) {
  note("Cache: {}", engines.describe());
  Request usual;
  model.generation.apply({}, serve::kProtocolTemperature, usual);
  model.generation.announce(usual);
}

int run(Arguments arguments) {
  serve::ServerSettings server;
  std::string name;
  TranslateOptions search;
  CommandLine flags("serve", "Serve a model over HTTP, with OpenAI's and DeepL's protocols and a page to try it.",
                    "octavo serve --model runs/en-de --port 8000");
  KeyFlags keys;
  add_server_flags(flags, server, keys);
  std::filesystem::path access_log;
  flags.path("access-log", access_log, "Add a line of JSON for each request, with no text or key; - is standard error")
      .placeholder = "FILE";
  flags.text("name", name, "What clients see the model as; by default the last part of --model");
  GenerationConfigFlag generation(flags);
  TrainedModel trained(flags);
  EngineSettings settings{.skips_late_masks = true};
  add_engine_flags(flags, settings);
  AdapterFlags adapters(flags);
  flags.section("DeepL's routes");
  add_beam_flags(flags, search);
  TranslatorFlags translator(flags);
  flags.path("state", server.state, "Where glossaries and documents are kept; by default ~/.local/state/octavo")
      .placeholder = "DIR";
  LayoutSettings layout;
  add_layout_flags(flags, layout);
  if (!flags.parse(arguments)) return 0;
  if (const std::optional<int> status = launch_ranks(layout, Stopping::gently)) return *status;
  if (world().leads()) {
    server.keys = chosen_api_keys(flags.given("api-keys") ? std::optional(keys.file) : std::nullopt,
                                  flags.given("api-key") ? std::optional(keys.key) : std::nullopt);
  }
  flags.require("model");
  check_beams(search, settings);
  const serve::AdapterSettings adapter_settings =
      world().leads() ? adapters.settings(server.keys) : serve::AdapterSettings();
  settings.adapters = world().made_by_leader_first([&] { return adapters.limits(); });

  std::optional<serve::Listener> listener = open_listener(server);
  if (listener && flags.given("access-log")) server.log = std::make_shared<serve::AccessLog>(access_log);
  const ModelFolder folder = trained.open_folder();
  if (flags.given("state")) require_creatable_folder(server.state, "--state");
  server.state = flags.given("state") ? (server.state / "").parent_path() : serve::default_state_folder();
  const std::optional<Translation> translation =
      translator.are_given() ? translator.require(folder) : translator.find(folder);
  TranslationMemory memory = translator.read_memory(translation.value_or(Translation()));
  if (search.beams > 1 && !translation && settings.adapters.slots == 0) {
    reject("--beams is for translations, and the model is no translator; leave it out");
  }
  serve::ServedModel model{.name = name.empty() ? usual_name(trained.path()) : name,
                           .prompter = Prompter(folder),
                           .generation = generation.open(folder, settings),
                           .search = search,
                           .loaded = std::time(nullptr)};

  const std::unique_ptr<Backend> backend = trained.open_device();
  if (trained.precision().recipe.kind == RecipeKind::delayed) {
    warn("--recipe delayed needs earlier batches, so this takes current");
  }
  const Mesh mesh = mesh_for(folder.config(), layout, *backend);
  Engine engine(*backend, folder, trained.numerics_for(*backend, folder), settings, mesh);
  model.limits = engine.limits();
  const auto make_translator = translator_maker(translator, model.limits, std::move(memory));
  model.translator = make_translator(folder, model.prompter.tokenizer());
  pool_engines(engine, mesh, [&](RequestRunner& all) {
    serve::ModelCatalog models(model, folder, make_translator, adapter_settings);
    for (const auto& [own_name, path] : adapters.locate())
      models.load(own_name, path, false, [&](auto weights) { all.serve({.adapters = {std::move(weights)}}); });
    announce_ready_model(all, model);
    const std::string url = listener.value().url();
    const std::string ready = flags.json()
                                  ? json_line({{"url", url}, {"port", listener->port()}, {"model", model.name}})
                                  : fmt::format("Serving {} at {}\n", model.name, url);
    serve::run_server(all, models, std::move(*listener), server, [&] { print(ready); });
  });
  return 0;
}

}  // namespace

int serve_command(Arguments arguments) {
  try {
    return run(arguments);
  } catch (const InputError& error) {
    throw InputError(without_keys(error.what(), arguments));
  }
}

}  // namespace octavo::cli
