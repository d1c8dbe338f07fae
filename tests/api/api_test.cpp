// The public API, through the shared library and its headers alone.

#include <gmock/gmock.h>
#include <octavo/octavo.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/temp_dir.h"

namespace {

namespace fs = std::filesystem;
using namespace octavo;
using octavo::testing::TempDir;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kPrompt = "English: Red Sea.\nGerman:";

std::string read(const fs::path& file) { return (std::ostringstream() << std::ifstream(file).rdbuf()).str(); }

/// What the `octavo` program prints.
std::string program(const std::string& arguments) {
  const TempDir scratch;
  const std::string command = "'" OCTAVO_PROGRAM "' " + arguments + " >" + (scratch.path() / "out").string();
  // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command
  EXPECT_EQ(std::system((command + " 2>/dev/null").c_str()), 0) << command;
  return read(scratch.path() / "out");
}

std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const InputError& error) {
    return error.what();
  }
  return "it was not refused";
}

/// A run that learns a few sentences by heart.
TrainOptions lesson(const fs::path& out) {
  static const TempDir folder;
  const Data data{.source = folder.path() / "pairs.en", .target = folder.path() / "pairs.de"};
  std::ofstream(data.source) << "Red.\nSea.\nRed Sea.\nSweet.\n";
  std::ofstream(data.target) << "Rot.\nMeer.\nRotes Meer.\nSüß.\n";
  return {.model = "tiny",
          .out = out,
          .data = data,
          .vocab = 270,
          .steps = 80,
          .batch = 2,
          .seq = 64,
          .precision = Precision::fp32,
          .flags = {{"cache", {folder.path() / "cache"}}}};
}

const fs::path& trained_model() {
  static const TempDir folder;
  static const fs::path model = [] {
    TrainOptions options = lesson(folder.path() / "run");
    options.device = Device::cpu;
    fs::path path = train(options).model;
    std::ofstream(path / "chat_template.jinja")
        << "English: {{ messages[-1].content }}{{ messages[-1].end }}\n{{ to }}:";
    return path;
  }();
  return model;
}

class Api : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    set_log_handler([this](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) warnings_.emplace_back(line);
    });
    model_.emplace(trained_model(), LoadOptions{.device = GetParam() == Device::cpu ? Device::cpu : Device::automatic,
                                                .precision = Precision::fp32,
                                                .context = 64,
                                                .max_sequences = 4});
    if (GetParam() == Device::cuda && model().info().device.starts_with("CPU")) {
      ASSERT_STRNE(std::getenv("OCTAVO_REQUIRE_GPU"), "1") << "there is no usable GPU";
      GTEST_SKIP() << "there is no usable GPU";
    }
  }
  void TearDown() override { set_log_handler(nullptr); }

  Model& model() { return *model_; }
  static std::string device_flag() { return GetParam() == Device::cpu ? " --device cpu " : " --device cuda "; }

  std::optional<Model> model_;
  std::vector<std::string> warnings_;
};

INSTANTIATE_TEST_SUITE_P(On, Api, ::testing::Values(Device::cpu, Device::cuda),
                         [](const auto& test) { return test.param == Device::cpu ? "cpu" : "cuda"; });

TEST_P(Api, DescribesTheModel) {
  const ModelInfo& about = model().info();
  EXPECT_EQ(std::tuple(about.precision, about.context, about.can_chat), std::tuple(Precision::fp32, 64, true));
  EXPECT_THAT(about.language_pairs, ElementsAre(LanguagePair{"en", "de"}));
  EXPECT_EQ(model().detokenize(model().tokenize("Süß 雨")), "Süß 雨");
  EXPECT_THAT(program("--version"), HasSubstr(std::string(version())));
}

TEST_P(Api, GeneratesFromTextIdsOrAChat) {
  const Completion done = model().generate(kPrompt, {.temperature = 0, .prompt_logprobs = true});
  EXPECT_EQ(std::tuple(done.text, done.finish_reason), std::tuple(" Rotes Meer.", FinishReason::stop));
  EXPECT_EQ(done.prompt_ids, model().tokenize(kPrompt));
  EXPECT_EQ(done.logprobs.size(), done.ids.size());
  EXPECT_EQ(done.prompt_logprobs.size(), done.prompt_ids.size() - 1);
  EXPECT_EQ(model().generate(done.prompt_ids, {.temperature = 0}).ids, done.ids);
  const Chat chat{.messages = {{"user", "Red Sea", R"({"end": "."})"}}, .variables = R"({"to": "German"})"};
  EXPECT_EQ(model().generate(chat, {.beams = 3}).ids, done.ids);
  const Chat with_tools{.messages = chat.messages, .tools = R"([{"function": {"name": "tide"}}])"};
  EXPECT_THAT(refusal([&] { model().generate(with_tools); }), HasSubstr("chat template"));
  EXPECT_EQ(model().generate(kPrompt, {.max_tokens = 2}).finish_reason, FinishReason::length);
  EXPECT_THAT(warnings_, Contains(HasSubstr("the context leaves room for")));
}

TEST_P(Api, AFormatOverridesWhatTheModelWouldSay) {
  EXPECT_EQ(model().generate(kPrompt, {.temperature = 0, .choices = {{" Rotes Haus.", " Blau."}}}).text,
            " Rotes Haus.");
  EXPECT_THAT(model().generate(kPrompt, {.regex = "[0-9]{3}"}).text, ::testing::MatchesRegex("[0-9]{3}"));
  EXPECT_THAT(model().generate(kPrompt, {.json_schema = R"({"const": [1]})"}).text, ::testing::EndsWith("[1]"));
  EXPECT_THAT(refusal([&] { model().generate(kPrompt, {.json_schema = R"({"not": {}})"}); }), HasSubstr("#/not"));
}

TEST_P(Api, EachOptionDoesWhatItsFlagDoesAloneAndInABatch) {
  const std::vector<std::pair<std::string, GenerateOptions>> cases{
      {"--temperature 9", {.temperature = 9}},
      {"--temperature 9 --seed 1", {.temperature = 9, .seed = 1}},
      {"--temperature 9 --top-k 9", {.temperature = 9, .top_k = 9}},
      {"--temperature 9 --top-p 0.5", {.temperature = 9, .top_p = 0.5}},
      {"--temperature 9 --min-p 0.5", {.temperature = 9, .min_p = 0.5}},
      {"--repetition-penalty 0.01", {.repetition_penalty = 0.01}},
      {"--presence-penalty=-50", {.presence_penalty = -50}},
      {"--frequency-penalty=-4", {.frequency_penalty = -4}},
      {"--beams 4 --length-penalty=-10", {.beams = 4, .length_penalty = -10}},
      {"--stop Me", {.stop = {"Me"}}},
  };
  std::vector<Request> requests;
  requests.reserve(cases.size());
  for (const auto& [flags, options] : cases) requests.push_back({kPrompt, options});
  const std::vector<Completion> batch = model().generate_batch(requests);
  const std::string command = "generate --precision fp32 --context 64 --model " + trained_model().string() +
                              device_flag() + "--prompt '" + kPrompt + "' ";
  for (size_t index = 0; index < cases.size(); ++index) {
    EXPECT_EQ(kPrompt + batch[index].text + '\n', program(command + cases[index].first)) << cases[index].first;
    EXPECT_NE(batch[index].text, " Rotes Meer.") << cases[index].first;
  }
}

TEST_P(Api, StreamsWholeCharactersAndCanBeCancelled) {
  std::vector<std::string> texts;
  std::vector<int32_t> ids;
  const auto keep = [&](const Chunk& chunk) {
    texts.emplace_back(chunk.text);
    ids.insert(ids.end(), chunk.ids.begin(), chunk.ids.end());
    return true;
  };
  const std::vector<Completion> done =
      model().generate_batch({{kPrompt, {.temperature = 0, .on_chunk = [](const Chunk&) { return false; }}},
                              {"English: Sweet.\nGerman:", {.temperature = 0, .on_chunk = keep}}});
  EXPECT_EQ(std::tuple(done[0].finish_reason, done[0].ids.size()), std::tuple(FinishReason::cancelled, 1U));
  EXPECT_EQ(std::tuple(done[1].text, done[1].ids), std::tuple(" Süß.", ids));
  std::erase(texts, "");
  EXPECT_THAT(texts, ElementsAre(" S", "ü", "ß", "."));
  EXPECT_GT(ids.size(), texts.size() + 1) << "no character was split between tokens";
}

TEST_P(Api, Translates) {
  const std::vector<Translation> done = model().translate_batch({"Sea. Red.\n\n Sweet.", "", "Red Sea."}, {.beams = 2});
  ASSERT_EQ(done.size(), 3U);
  EXPECT_EQ(std::tuple(done[0].text, done[1].text, done[2].text), std::tuple("Meer. Rot.\n\n Süß.", "", "Rotes Meer."));
  EXPECT_EQ(model().translate("Red\nSea.", {.to = "DE", .splitting = Splitting::paragraphs}).text, "Rotes Meer.");
  EXPECT_NE(model().translate("Sea. Red.", {.splitting = Splitting::lines}).text, "Meer. Rot.");
  EXPECT_EQ(model().translate(std::string(200, 'x')).divided, 1);
}

TEST_P(Api, AFailedTranslationIsAnErrorThatHoldsTheResults) {
  const TempDir mute;
  fs::copy(trained_model(), mute.path());
  std::string every_id = "0";
  for (int id = 1; id < model().info().vocabulary; ++id) every_id += "," + std::to_string(id);
  std::ofstream(mute.path() / "generation_config.json") << R"({"eos_token_id": [)" << every_id << "]}";
  try {
    Model(mute.path(), {.device = GetParam(), .cache_tokens = 1024}).translate_batch({" ", "Red. Sea."});
    FAIL() << "it passed for a success";
  } catch (const TranslationError& error) {
    EXPECT_THAT(error.what(), HasSubstr("text 2 of 2 failed"));
    EXPECT_EQ(std::tuple(error.translations().at(0).text, error.translations().at(1).omitted), std::tuple(" ", 2));
  }
}

TEST_P(Api, RefusesBadInputAndGoesOn) {
  const auto generating = [&](const Prompt& prompt, const GenerateOptions& options) {
    return refusal([&] { model().generate(prompt, options); });
  };
  EXPECT_THAT(generating(kPrompt, {.top_p = 2}), HasSubstr("top_p is 2"));
  EXPECT_THAT(generating(kPrompt, {.stop = {""}}), HasSubstr("a stop text is empty"));
  EXPECT_THAT(generating(std::string(200, 'x'), {}), HasSubstr("no room in the context of 64"));
  EXPECT_THAT(generating("\xff", {}), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(generating(Chat{}, {}), HasSubstr("no messages"));
  EXPECT_THAT(refusal([&] {
                model().generate_batch({{kPrompt}, {std::vector<int32_t>{-1}}});
              }),
              HasSubstr("request 2 of 2: the token id -1"));
  EXPECT_THAT(refusal([&] { model().translate_batch({"Red.", "\xff"}); }), HasSubstr("text 2 of 2"));
  EXPECT_THAT(refusal([&] { model().translate("Red.", {.to = "fr"}); }), HasSubstr("only en to de"));
  EXPECT_THAT(refusal([&] { model().translate("Red.", {.beams = 0}); }), HasSubstr("beams is 0"));

  const auto reenter = [&](const Chunk&) { return model().translate("Red.").text.empty(); };
  EXPECT_THAT(generating(kPrompt, {.on_chunk = reenter}), HasSubstr("a callback cannot run the model"));
  const auto give_up = [](const Chunk&) -> bool { throw std::range_error("the caller's own"); };
  EXPECT_THROW(model().generate_batch({{kPrompt, {.on_chunk = give_up}}, {kPrompt}}), std::range_error);
  int steps = 0;
  const auto lose_patience = [&] {
    if (++steps == 2) throw std::range_error("the caller's own");
  };
  EXPECT_THROW(model().translate("Red Sea.", {.on_step = lose_patience}), std::range_error);
  EXPECT_EQ(model().translate("Sea.").text, "Meer.");

  const Model moved = std::move(model());
  EXPECT_THAT(refusal([&] { model().info(); }), HasSubstr("moved from"));
}

TEST_P(Api, ThreadsMayShareAModel) {
  const auto work = [&](const char* source, const char* target) {
    for (int round = 0; round < 10; ++round) EXPECT_EQ(model().translate(source).text, target);
  };
  const std::jthread other(work, "Red Sea.", "Rotes Meer.");
  work("Sweet.", "Süß.");
}

TEST_P(Api, TrainsStopsAndResumesAsTheProgramDoes) {
  const TempDir folder;
  std::vector<int64_t> seen;
  TrainOptions options = lesson(folder.path() / "run");
  options.valid = options.data;
  options.steps = 6;
  options.lr = 3e-3;
  options.seed = 5;
  options.device = GetParam();
  options.flags["deterministic"] = {"true"};
  options.on_step = [&](const TrainStep& step) {
    struct sigaction action {};
    sigaction(SIGTERM, nullptr, &action);
    EXPECT_EQ(action.sa_handler, SIG_DFL);
    EXPECT_TRUE(step.steps == 6 && step.loss > 0 && (step.valid_loss || step.step < 6));
    seen.push_back(step.step);
    return step.step != 2;
  };
  const TrainResult stopped = train(options);
  EXPECT_TRUE(!stopped.finished && stopped.steps <= 3);
  EXPECT_EQ(stopped.model, options.out / "checkpoints" / ("step-" + std::to_string(stopped.steps)));
  EXPECT_THAT(refusal([&] { train(options); }), HasSubstr("--resume"));

  const TrainResult done = train({.out = options.out, .resume = true, .on_step = options.on_step});
  EXPECT_TRUE(done.finished && done.valid_loss && done.precision == Precision::fp32);
  EXPECT_THAT(seen, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(read(options.out / "run.toml"), ::testing::AllOf(HasSubstr("lr = 0.003\n"), HasSubstr("seed = 5\n")));
  program("train --config " + (options.out / "run.toml").string() + " --out " + (folder.path() / "again").string());
  EXPECT_TRUE(read(done.model / "model.safetensors") == read(folder.path() / "again/model/model.safetensors"));
}

TEST(Library, FindsTheParquetModuleBesideItself) {
  if (!fs::exists(fs::path(OCTAVO_PROGRAM).replace_filename("liboctavo_parquet.so"))) GTEST_SKIP() << "it is not built";
  const TempDir folder;
  TrainOptions options = lesson(folder.path() / "run");
  options.data = {.paths = {folder.path() / "rows.parquet"}};
  std::ofstream(options.data.paths[0]) << "PAR1 and no more of one, PAR1";
  EXPECT_THAT(refusal([&] { train(options); }), HasSubstr("damaged or no Parquet file"));
}

TEST(Options, BadOnesAreNamed) {
  const TempDir folder;
  const auto training = [&](const Flags& flags) {
    TrainOptions options = lesson(folder.path() / "run");
    options.flags = flags;
    return refusal([&] { train(options); });
  };
  EXPECT_THAT(training({{"stepz", {"1"}}}), HasSubstr("no setting stepz"));
  EXPECT_THAT(training({{"steps", {"1"}}}), HasSubstr("--steps is given twice"));
  EXPECT_THAT(training({{"epochs", {"1"}}}), HasSubstr("cannot be given with --steps"));
  EXPECT_THAT(training({{"weight_decay", {"-1"}}}), HasSubstr("--weight-decay is '-1'"));
  EXPECT_THAT(training({{"--warmup", {"1"}}}), HasSubstr("dashes"));
  EXPECT_THAT(training({{"recompute", {}}}), HasSubstr("has no value"));
  EXPECT_THAT(training({{"dry-run", {"true"}}}), HasSubstr("--dry-run"));
  EXPECT_FALSE(fs::exists(folder.path() / "run"));
  EXPECT_THAT(refusal([] { train({}); }), HasSubstr("needs --out"));
  EXPECT_THAT(refusal([] { Model(""); }), HasSubstr("name is empty"));
  EXPECT_THAT(refusal([&] { Model(folder.path() / "absent"); }), HasSubstr("absent"));
  EXPECT_THAT(refusal([&] { Model(folder.path(), {.context = 1}); }), HasSubstr("--context is '1'"));
}

}  // namespace
