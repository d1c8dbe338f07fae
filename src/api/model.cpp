#include "octavo/model.h"

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "api/boundary.h"
#include "api/requests.h"
#include "core/error.h"
#include "infer/adapters/adapter_weights.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"
#include "options/translator_flags.h"
#include "text/utf8.h"
#include "translate/engine/documents.h"
#include "translate/engine/translation_queue.h"

namespace octavo::v1 {
namespace {

/// LoadOptions, under the checks and defaults of the commands that run a model.
struct LoadFlags {
  explicit LoadFlags(const std::filesystem::path& name, const LoadOptions& options) {
    if (name.empty()) reject("the model's name is empty; give its folder or its hub name");
    add_engine_flags(flags, engine);
    model.give(name, api::to_private(options.device), api::to_private(options.precision));
    flags.give(engine.cache, api::to_private(options.cache_precision));
    flags.give(engine.context, options.context);
    flags.give(engine.cache_tokens, options.cache_tokens);
    flags.give(engine.sequences, options.max_sequences);
    flags.read(api::to_private(options.flags));
    for (const auto& [key, value] :
         {std::pair{"max_adapters", options.max_adapters}, {"max_adapter_rank", options.max_adapter_rank}})
      require_within(key, static_cast<double>(value.value_or(1)), 1, 4096);
    std::vector<std::filesystem::path> folders;
    folders.reserve(options.adapters.size());
    for (const auto& [key, path] : options.adapters) folders.push_back(adapters[key] = locate_adapter(path));
    engine.adapters = room_for_adapters(folders, options.max_adapters > std::ssize(folders), options.max_adapters,
                                        options.max_adapter_rank);
  }

  octavo::Flags flags{{"generate"}};
  TrainedModel model{flags};
  GenerationConfigFlag generation{flags};
  TranslatorFlags translator{flags};
  EngineSettings engine;
  std::map<std::string, std::filesystem::path> adapters;
};

/// Names the item of a batch that is refused.
template <class Work>
void for_item(std::string_view noun, size_t index, size_t count, const Work& work) {
  try {
    work();
  } catch (const octavo::InputError& error) {
    if (count == 1) throw;
    reject("{} {} of {}: {}", noun, index + 1, count, error.what());
  }
}

/// Outside `guarded`, which knows only the private errors.
std::vector<Translation> unless_failed(std::vector<Translation> translations) {
  std::vector<int64_t> failed;
  Translated all;
  for (size_t index = 0; index < translations.size(); ++index) {
    const Translation& one = translations[index];
    if (one.unended + one.omitted > 0) failed.push_back(static_cast<int64_t>(index) + 1);
    all.unended += one.unended;
    all.omitted += one.omitted;
  }
  if (failed.empty()) return translations;
  const std::string message =
      fmt::format("{} {} of {} failed, in a second search too: {}. The error holds all the translations",
                  failed.size() > 1 ? "texts" : "text", list_numbers(failed), translations.size(), all.why_failed());
  throw TranslationError(message, std::move(translations));
}

}  // namespace

class [[gnu::visibility("hidden")]] Model::State {
 public:
  explicit State(LoadFlags && load)
      : base_(load.model.open_folder()),
        translator_flags_(load.translator),
        generation_(load.generation.open(base_.folder, load.engine)),
        backend_(load.model.open_device()),
        engine_(*backend_, base_.folder, load.model.numerics_for(*backend_, base_.folder), load.engine),
        slots_(load.engine.adapters.slots),
        info_{.device = backend_->info().name,
              .precision = api::to_public(load.model.precision().compute),
              .context = engine_.limits().context,
              .vocabulary = engine_.limits().vocabulary,
              .can_chat = base_.prompter.has_chat()} {
    for (const auto& [name, folder] : load.adapters) load_adapter(name, folder);
    if (translator_flags_.are_given()) translator("");
    if (!base_.folder.config().translation) return;
    for (const auto& [from, to] : base_.folder.config().translation->pairs) info_.language_pairs.push_back({from, to});
  }

  const ModelInfo& info() const { return info_; }
  const Tokenizer& tokenizer() const { return base_.prompter.tokenizer(); }

  void load_adapter(const std::string& name, const std::filesystem::path& folder) {
    const Turn turn(*this);
    if (name.empty()) reject("the adapter's name is empty; give it one");
    const auto refuse_room = [] { reject("there is no room for another adapter; unload one, or raise max_adapters"); };
    if (engine_.limits().adapters.slots == 0) refuse_room();
    ModelFolder adapted = base_.folder.with_adapter(locate_adapter(folder));
    const auto weights =
        std::make_shared<AdapterWeights>(read_adapter_weights(base_.folder, adapted, engine_.limits().adapters));
    Prompter prompter = base_.prompter.for_adapter(adapted);
    std::shared_ptr<const AdapterChoice> choice = slots_.assign(*weights);
    if (!choice) refuse_room();
    engine_.load_adapter(weights);
    adapters_.insert_or_assign(name, Variant(std::move(adapted), std::move(prompter), std::move(choice)));
  }

  void unload_adapter(const std::string& name) {
    const Turn turn(*this);
    if (adapters_.erase(name) == 0) refuse_adapter(name);
  }

  std::vector<Completion> generate(std::span<const Request> requests) {
    const Turn turn(*this);
    std::vector<TextRequest> started;
    std::vector<Completion> completions(requests.size());
    for (size_t index = 0; index < requests.size(); ++index) {
      for_item("request", index, requests.size(), [&] {
        const Variant& own = variant(requests[index].options.adapter);
        started.push_back(api::start_request(requests[index], own.prompter, generation_, engine_.limits()));
        started.back().request.adapter = *own.choice;
      });
      completions[index].prompt_ids = started.back().request.prompt;
    }
    if (!started.empty() && !std::exchange(has_announced_, true)) generation_.announce(started.front().request);
    size_t next = 0;
    for (Generation& result : octavo::generate(engine_, std::move(started))) {
      api::fill_in(completions[next++], std::move(result));
    }
    return completions;
  }

  template <class Text>
  std::vector<Translation> translate(std::span<const Text> texts, const TranslateOptions& asked) {
    const Turn turn(*this);
    const octavo::TranslateOptions options = api::to_private(asked, translator(asked.adapter));
    TranslationQueue queue(engine_, translator(asked.adapter), *variant(asked.adapter).choice);
    std::vector<Translation> translations;
    for (size_t next = 0; translations.size() < texts.size();) {
      for (; next < texts.size() && queue.wants_more(); ++next) {
        for_item("text", next, texts.size(), [&] { queue.add(texts[next], options); });
      }
      if (asked.on_step) api::as_the_caller(asked.on_step);
      queue.step();
      while (std::optional<Translated> done = queue.take()) translations.push_back(api::to_public(std::move(*done)));
    }
    return translations;
  }

  Translation translate_file(const std::filesystem::path& document, const std::filesystem::path& out,
                             const TranslateOptions& asked) {
    const Turn turn(*this);
    const octavo::TranslateOptions options = api::to_private(asked, translator(asked.adapter));
    DocumentFiles files(document, out, {options.pair.to, "", options.tags});
    TranslationQueue queue(engine_, translator(asked.adapter), *variant(asked.adapter).choice);
    Translated done =
        octavo::translate_document(queue, translator(asked.adapter).plan(std::move(files.content), options), [&] {
          if (asked.on_step) api::as_the_caller(asked.on_step);
        });
    files.out.write_whole(std::exchange(done.text, {}));
    done.alternatives.clear();
    return api::to_public(std::move(done));
  }

 private:
  /// The base, or the base under one adapter.
  struct Variant {
    explicit Variant(ModelFolder base)
        : folder(std::move(base)), prompter(folder), choice(std::make_shared<AdapterChoice>()) {}
    Variant(ModelFolder adapted, Prompter own, std::shared_ptr<const AdapterChoice> slot)
        : folder(std::move(adapted)), prompter(std::move(own)), choice(std::move(slot)) {}

    ModelFolder folder;
    Prompter prompter;
    std::shared_ptr<const AdapterChoice> choice;
    std::unique_ptr<Translator> translator;
  };

  [[noreturn]] static void refuse_adapter(const std::string& name) {
    reject("there is no adapter {}; load it first", name);
  }

  Variant& variant(const std::string& adapter) {
    if (adapter.empty()) return base_;
    if (!adapters_.contains(adapter)) refuse_adapter(adapter);
    return adapters_.at(adapter);
  }

  const Translator& translator(const std::string& adapter) {
    Variant& own = variant(adapter);
    if (!own.translator) {
      const octavo::Translation translation = translator_flags_.require(own.folder);
      own.translator = std::make_unique<Translator>(own.folder, engine_.limits(), own.prompter.tokenizer(), translation,
                                                    translator_flags_.read_memory(translation));
    }
    return *own.translator;
  }

  /// Holds the engine for one call.
  class Turn {
   public:
    explicit Turn(State& state) : state_(state) {
      if (state.user_ == std::this_thread::get_id()) {
        reject("a callback cannot run the model that called it; wait until that call has returned");
      }
      state.mutex_.lock();
      state.user_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      state_.user_ = std::thread::id();
      state_.mutex_.unlock();
    }

   private:
    State& state_;
  };

  Variant base_;
  TranslatorFlags translator_flags_;
  GenerationConfig generation_;
  bool has_announced_ = false;
  std::unique_ptr<Backend> backend_;
  Engine engine_;
  AdapterSlotPool slots_;
  std::map<std::string, Variant> adapters_;
  ModelInfo info_;
  std::mutex mutex_;
  std::atomic<std::thread::id> user_;
};

Model::Model(const std::filesystem::path& name, const LoadOptions& options)
    : state_(api::guarded([&] { return std::make_unique<State>(LoadFlags(name, options)); })) {}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model::State& Model::state() const {
  if (!state_) reject("this Model was moved from; use the one that it was moved to");
  return *state_;
}

const ModelInfo& Model::info() const {
  return *api::guarded([&] { return &state().info(); });
}

std::vector<int32_t> Model::tokenize(std::string_view text) const {
  return api::guarded([&] { return state().tokenizer().encode(text, {.add_end = true}); });
}

std::string Model::detokenize(std::span<const int32_t> ids) const {
  return api::guarded([&] { return replace_invalid_utf8(state().tokenizer().decode(ids)); });
}

void Model::load_adapter(const std::string& name, const std::filesystem::path& folder) {
  api::guarded([&] { state().load_adapter(name, folder); });
}

void Model::unload_adapter(const std::string& name) {
  api::guarded([&] { state().unload_adapter(name); });
}

Completion Model::generate(const Prompt& prompt, const GenerateOptions& options) {
  return std::move(generate_batch({{prompt, options}}).front());
}

std::vector<Completion> Model::generate_batch(const std::vector<Request>& requests) {
  return api::guarded([&] { return state().generate(requests); });
}

Translation Model::translate(std::string_view text, const TranslateOptions& options) {
  return unless_failed(api::guarded([&] { return state().translate<std::string_view>({&text, 1}, options); })).front();
}

Translation Model::translate_document(const std::filesystem::path& document, const std::filesystem::path& out,
                                      const TranslateOptions& options) {
  return unless_failed({api::guarded([&] { return state().translate_file(document, out, options); })}).front();
}

std::vector<Translation> Model::translate_batch(const std::vector<std::string>& texts,
                                                const TranslateOptions& options) {
  return unless_failed(api::guarded([&] { return state().translate<std::string>(texts, options); }));
}

}  // namespace octavo::v1
