#include "infer/generate.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/error.h"
#include "core/log.h"
#include "data/files/line_stream.h"
#include "infer/conversation.h"
#include "options/data_flags.h"
#include "options/engine_flags.h"
#include "options/shared_flags.h"

namespace octavo::cli {
namespace {

struct GenerateFlags {
  explicit GenerateFlags(Flags& flags) {
    flags.text("prompt", prompt, "The text to continue, taken as it is");
    flags.toggle("chat", chat, "Answer the prompt through the model's chat template; with none, chat line by line");
    flags.text("system", system, "With --chat, the system message");
    flags.integer("max-tokens", max_tokens, kSizes,
                  "The most tokens to add; 128, or 1,024 in a chat line by line, as far as the context goes");
    flags.texts("stop", stop, "End just before any of these texts");
    flags.toggle("prompt-logprobs", wanted.score_prompt, "With --json, also score the prompt from its second token on");
    add_encoding_flag(flags, encoding);
    flags.section("Decoding");
    for (const SamplingOption& option : kSamplingOptions) {
      const FlagRange<double> range{option.lowest, option.highest};
      std::optional<double>& value = decoding[option.name];
      option.is_count() ? flags.integer(flag_name(option.name), value, range, option.help)
                        : flags.real(flag_name(option.name), value, range, option.help);
    }
    flags.integer("seed", seed, kSeeds, "Of the sampling");
    flags.integer("beams", wanted.beams, {1, kMostBeams}, "Search with this many beams, in place of sampling");
    flags.real("length-penalty", decoding.length_penalty, {-kMostLengthPenalty, kMostLengthPenalty},
               "Higher values favour longer beams");
  }

  /// `start`, with these settings.
  Request apply(Request start) const {
    Request request = wanted;
    request.prompt = std::move(start.prompt);
    request.end_tokens = std::move(start.end_tokens);
    request.sampling.seed = seed;
    return request;
  }

  std::string prompt;
  bool chat = false;
  std::string system;
  std::string encoding;
  std::optional<int64_t> max_tokens;
  std::vector<std::string> stop;
  int64_t seed = 0;
  DecodingOptions decoding;
  Request wanted;
};

/// The context that holds the request, or as much of it as the model can. A length that nobody asked for gives way.
int64_t context_for(const Request& request, bool is_length_asked_for, const ModelConfig& config) {
  const int64_t most = config.context + 1;  // the last token sampled is never read
  const int64_t wanted = std::ssize(request.prompt) + request.max_tokens;
  const bool gives_way = !is_length_asked_for && std::ssize(request.prompt) < most;
  if (wanted <= most || gives_way || config.learned_positions) return std::min(wanted, most);
  warn("the prompt and its continuation may pass the model's context of {} tokens, and the text gets worse beyond it",
       config.context);
  return wanted;
}

nlohmann::ordered_json to_json(const Request& request, const Generation& result) {
  const auto list_of = [](const std::vector<Token>& tokens, auto field) {
    nlohmann::ordered_json list = nlohmann::ordered_json::array();
    for (const Token& token : tokens) list.push_back(token.*field);
    return list;
  };
  nlohmann::ordered_json json{{"text", result.text},
                              {"prompt_ids", request.prompt},
                              {"ids", list_of(result.output.tokens, &Token::id)},
                              {"logprobs", list_of(result.output.tokens, &Token::log_probability)},
                              {"finish_reason", result.stopped ? "stop" : "length"}};
  if (request.score_prompt) json["prompt_logprobs"] = list_of(result.output.prompt_tokens, &Token::log_probability);
  return json;
}

/// Runs requests, and prints what they give.
struct Speaker {
  Engine& engine;
  const Prompter& prompter;
  const GenerateFlags& options;
  bool json;

  std::string operator()(Request request) const {
    if (!options.max_tokens) {
      const int64_t room = engine.limits().room_after(std::ssize(request.prompt), request.beams);
      request.max_tokens = std::clamp<int64_t>(room, 1, request.max_tokens);
    }
    fit_to_context(request, engine.limits());
    std::string unprinted = options.chat ? "" : options.prompt;  // until the prompt is known to be good
    const std::span<const int32_t> continued = options.chat ? std::span<const int32_t>() : request.prompt;
    const auto show = [&](std::string_view text, const Update& /*update*/, std::span<const AnswerPart> /*parts*/) {
      if (!json && !text.empty()) print(std::exchange(unprinted, {}) + std::string(text));
      return true;
    };
    const Generation result = generate(engine, {{request, {prompter.tokenizer(), continued, options.stop}, show}})[0];
    const auto is_unknown = [&](const Token& token) { return token.id >= prompter.tokenizer().size(); };
    if (std::ranges::any_of(result.output.tokens, is_unknown)) {
      warn("the model chose ids that its tokenizer lacks, and they give no text; it needs more training");
    }
    json ? print_json(to_json(request, result)) : print(unprinted + "\n");
    return result.text;
  }
};

/// Not decoded yet, so that a bad line need not end the chat.
std::optional<std::string> typed_line() {
  std::cerr << "> ";
  std::string line;
  return std::getline(std::cin, line) ? std::optional(line) : std::nullopt;
}

void chat_by_lines(const Speaker& speak, Conversation& conversation) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  if (typed) note("Type a message. /clear starts anew, and Ctrl-D ends the chat.");
  const int64_t context = speak.engine.limits().context;
  const int64_t wanted = speak.options.wanted.max_tokens;
  int64_t lines = 0;
  LineStream piped(STDIN_FILENO, "standard input", speak.options.encoding);
  while (const std::optional<std::string> next = typed ? typed_line() : piped.next(true)) {
    ++lines;
    try {
      const std::string line = typed ? decode_text(*next, speak.options.encoding, "the message") : *next;
      if (line == "/clear") conversation.clear();
      if (line.empty() || line == "/clear") continue;
      Request request = speak.options.apply(conversation.ask(line, context - std::min(wanted, context / 2)));
      conversation.add(line, speak(std::move(request)));
    } catch (const InputError& error) {
      if (!typed) reject("{}: {}", piped.place(lines), error.what());
      note("error: {}", error.what());
    }
  }
}

}  // namespace

int generate_command(Arguments arguments) {
  CommandLine flags("generate", "Continue a text, answer a message, or chat.",
                    "octavo generate --model runs/books --prompt \"It was a dark\"");
  GenerateFlags options(flags);
  GenerationConfigFlag generation_flag(flags);
  TrainedModel model(flags);
  EngineSettings settings;
  add_engine_flags(flags, settings);
  if (!flags.parse(arguments)) return 0;
  if (flags.given("system") && !options.chat) reject("--system is a message of a chat; add --chat");
  const bool by_lines = options.chat && !flags.given("prompt");
  options.wanted.max_tokens = options.max_tokens.value_or(by_lines ? 1024 : 128);
  if (!options.chat && !flags.given("prompt")) {
    note("With no --prompt the model starts a text of its own; standard input is not read.");
  }
  for (const SamplingOption& option : kSamplingOptions) {
    if (options.wanted.beams > 1 && option.kind == SamplingOption::Kind::filter && options.decoding[option.name])
      warn("--{} does nothing in a beam search", flag_name(option.name));
  }

  const ModelFolder folder = model.open_folder();
  const GenerationConfig generation = generation_flag.open(folder, settings);
  generation.apply(options.decoding, kUsualTemperature, options.wanted);
  generation.announce(options.wanted);
  const Prompter prompter(folder);
  Conversation conversation(prompter, flags.given("system") ? std::optional(options.system) : std::nullopt);
  // With no prompt yet, this shows that the model can chat.
  Request request = options.apply(options.chat ? conversation.ask(by_lines ? "Hello" : options.prompt, INT64_MAX)
                                               : prompter.continuation(options.prompt));
  if (!by_lines && !settings.context)
    settings.context = context_for(request, options.max_tokens.has_value(), folder.config());
  if (!settings.sequences) settings.sequences = request.beams;

  const std::unique_ptr<Backend> backend = model.open_device();
  if (model.precision().recipe.kind == RecipeKind::delayed) {
    warn("--recipe delayed needs earlier batches, so this takes current");
  }
  Engine engine(*backend, folder, model.numerics_for(*backend, folder), settings);
  const Speaker speak{engine, prompter, options, flags.json()};
  if (by_lines) {
    chat_by_lines(speak, conversation);
  } else {
    speak(std::move(request));
  }
  return 0;
}

}  // namespace octavo::cli
