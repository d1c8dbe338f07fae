#include "infer/benchmark.h"

#include <chrono>
#include <unordered_map>

#include "core/error.h"
#include "core/statistics.h"
#include "io/file.h"
#include "text/characters.h"
#include "text/grammar/grammar.h"
#include "text/grammar/structure.h"

namespace octavo {
namespace {

constexpr int64_t kStepsForEachProfiled = 13;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Clients {
 public:
  Clients(Engine& engine, const Workload& workload) : engine_(engine), workload_(workload) {
    for (int64_t client = 0; client < workload.concurrency; ++client) {
      send(workload.staggered ? client * (workload.output - 1) / workload.concurrency : 0);
    }
  }

  /// Whether every client's first request has given a token.
  bool are_running() const { return started_ >= workload_.concurrency; }

  /// Forgets all that was measured.
  void start_clock() {
    start_ = now();
    tokens_ = finished_ = 0;
    token_times_.clear();
    first_token_times_.clear();
    for (auto& [id, request] : open_) request.gaps = request.first > 0 ? -1 : 0;
    before_ = engine_.load();
  }

  void take(const std::vector<Update>& updates) {
    const double time = now();
    for (const Update& update : updates) {
      if (update.finish == Finish::not_finite) fail("the model's output is not finite, so its time would mean nothing");
      check_finish(update.finish);
      Open& request = open_.at(update.id);
      if (request.first == 0) {
        ++started_;
        if (request.sent >= start_ || !workload_.staggered) first_token_times_.push_back(time - request.sent);
      }
      const bool is_first = request.first == 0 || request.gaps < 0;
      request.first = is_first ? time : request.first;
      request.gaps = is_first ? 0 : request.gaps + std::ssize(update.tokens);
      request.last = time;
      tokens_ += std::ssize(update.tokens);
      if (update.finish == Finish::not_yet) continue;
      close(request);
      open_.erase(update.id);
      ++finished_;
      if (workload_.staggered || sent_ < workload_.requests) send(0);
    }
  }

  bool are_done() const {
    return finished_ >= workload_.requests || (workload_.most_seconds > 0 && now() - start_ > workload_.most_seconds);
  }

  /// Cancels what is still open.
  ServingResult finish() {
    const double seconds = now() - start_;
    const EngineLoad after = engine_.load();
    for (const auto& [id, request] : open_) {
      close(request);
      engine_.cancel(id);
    }
    while (!engine_.idle()) engine_.step();
    std::ranges::sort(token_times_);
    return {.concurrency = workload_.concurrency,
            .seconds = seconds,
            .output_tokens_per_second = static_cast<double>(tokens_) / seconds,
            .requests_per_second = static_cast<double>(finished_) / seconds,
            .token_seconds = mean_of(token_times_),
            .slow_token_seconds =
                token_times_.empty() ? NAN : token_times_[ceil_div(95 * std::ssize(token_times_), 100) - 1],
            .first_token_seconds = mean_of(first_token_times_),
            .steps = after.steps - before_.steps,
            .preemptions = after.preemptions - before_.preemptions};
  }

 private:
  struct Open {
    double sent = 0;
    double first = 0;  ///< of its tokens since the clock started; 0 before any
    double last = 0;
    int64_t gaps = 0;  ///< between those; −1 if all its tokens came before the clock
  };

  /// `progress` tokens of its output count as already made, and so go into the prompt.
  void send(int64_t progress) {
    const uint64_t key = random_bits(random_key(first_key_, RandomUse::benchmark), sent_++);
    Request request{.prompt = std::vector<int32_t>(workload_.input + progress),
                    .max_tokens = workload_.output - progress,
                    .sampling = {.temperature = static_cast<float>(workload_.temperature), .seed = key},
                    .beams = workload_.beams};
    if (!workload_.grammars.empty()) request.grammar = workload_.grammars[sent_ % workload_.grammars.size()];
    if (!workload_.adapters.empty()) request.adapter = workload_.adapters[sent_ % workload_.adapters.size()];
    uint64_t counter = 0;
    for (int32_t& id : request.prompt)
      id = static_cast<int32_t>(random_bits(key, counter++) % engine_.limits().vocabulary);
    open_[engine_.add(std::move(request))].sent = now();
  }

  /// A request that the clock saw little of would only add noise.
  void close(const Open& request) {
    const int64_t steps = engine_.load().steps - before_.steps;
    if (request.gaps < std::max<int64_t>(std::min(workload_.output, steps) / 4, 1)) return;
    token_times_.push_back((request.last - request.first) / static_cast<double>(request.gaps));
  }

  Engine& engine_;
  const Workload& workload_;
  EngineLoad before_ = engine_.load();
  uint64_t first_key_ = before_.steps;  ///< so that no run has the prompts of an earlier one
  double start_ = now();
  std::unordered_map<RequestId, Open> open_;
  int64_t sent_ = 0;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  int64_t tokens_ = 0;
  std::vector<double> token_times_;
  std::vector<double> first_token_times_;
};

}  // namespace

std::vector<std::shared_ptr<const Grammar>> read_endless_grammars(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  std::vector<std::shared_ptr<const Grammar>> grammars;
  for (std::string_view rest = trim(text); !rest.empty();) {
    const structure::Part one = structure::of({OutputFormat::Kind::json_schema, std::string(take_until(rest, '\n'))});
    grammars.push_back(std::make_shared<Grammar>(GrammarSpec{
        .structure = structure::any_number_of(structure::in_turn({one, structure::text("\n")})), .is_open = true}));
  }
  if (grammars.empty()) reject("{} is empty; give it a JSON schema on each line", file.string());
  return grammars;
}

ServingResult benchmark_serving(Engine& engine, Backend& backend, const Workload& workload) {
  for (const auto& grammar : workload.grammars) grammar->compile(*engine.limits().grammars);
  Clients clients(engine, workload);
  if (workload.staggered) {
    while (!clients.are_running()) clients.take(engine.step());
    clients.start_clock();
  }
  std::vector<KindOfWork> profile;
  for (int64_t step = 1; !clients.are_done(); ++step) {
    const auto run = [&] { clients.take(engine.step()); };
    workload.profile&& step % kStepsForEachProfiled == 1 ? add_time_by_kind(backend, run, profile) : run();
  }
  ServingResult result = clients.finish();
  result.profile = std::move(profile);
  return result;
}

}  // namespace octavo
