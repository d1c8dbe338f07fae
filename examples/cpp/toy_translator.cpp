// Trains a tiny translator, and then runs it: toy_translator FOLDER

#include <octavo/octavo.h>

#include <array>
#include <fstream>
#include <iostream>

namespace {

namespace fs = std::filesystem;

struct Word {
  const char* english;
  const char* german;
};

constexpr std::array<Word, 4> kAnimals{
    {{"The dog", "Der Hund"}, {"The cat", "Die Katze"}, {"The horse", "Das Pferd"}, {"The owl", "Die Eule"}}};
constexpr std::array<Word, 4> kVerbs{
    {{"sleeps", "schläft"}, {"drinks", "trinkt"}, {"waits", "wartet"}, {"plays", "spielt"}}};

octavo::Data write_pairs(const fs::path& folder) {
  fs::create_directories(folder);
  octavo::Data data{.source = folder / "pairs.en", .target = folder / "pairs.de"};
  std::ofstream english(data.source);
  std::ofstream german(data.target);
  for (const Word& animal : kAnimals) {
    for (const Word& verb : kVerbs) {
      english << animal.english << ' ' << verb.english << ".\n";
      german << animal.german << ' ' << verb.german << ".\n";
    }
  }
  return data;
}

bool show_step(const octavo::TrainStep& step) {
  if (step.step % 50 == 0) std::cout << "step " << step.step << " of " << step.steps << ": loss " << step.loss << '\n';
  return true;
}

bool show_chunk(const octavo::Chunk& chunk) { return static_cast<bool>(std::cout << chunk.text << std::flush); }

void run(const fs::path& folder) {
  octavo::set_log_handler([](octavo::LogLevel level, std::string_view line) {
    if (level == octavo::LogLevel::warning) std::cerr << line << '\n';
  });

  const octavo::TrainResult trained = octavo::train({.model = "tiny",
                                                     .out = folder / "run",
                                                     .data = write_pairs(folder),
                                                     .steps = 150,
                                                     .batch = 2,
                                                     .seq = 64,
                                                     .flags = {{"warmup", {"10"}}},
                                                     .on_step = show_step});
  octavo::Model model(trained.model);

  const std::vector<std::string> texts{"The owl waits.", "The cat drinks. The dog sleeps."};
  for (const octavo::Translation& translation : model.translate_batch(texts, {.to = "de", .beams = 2})) {
    std::cout << translation.text << '\n';
  }

  const std::string prompt = "English: The horse plays.\nGerman:";
  std::cout << prompt;
  model.generate(prompt, {.max_tokens = 20, .temperature = 0, .on_chunk = show_chunk});
  std::cout << '\n';
}

}  // namespace

int main(int count, char** words) {
  try {
    if (count != 2) throw octavo::InputError("name a new folder for the data and the run");
    run(words[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
