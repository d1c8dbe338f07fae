#include "data/cleaning.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <numeric>

#include "core/log.h"
#include "core/random.h"
#include "data/cache/corpus_version.h"
#include "data/cache/token_cache.h"
#include "data/example_encoder.h"
#include "data/progress_clock.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "text/utf8.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Any change to the rules needs a new name here.
constexpr const char* kFolderName = "noise-v1";
constexpr int32_t kEntryValues = 256;  ///< an entry has each translation's noise, and then the bits that are spared
constexpr size_t kBatchRows = 8192;
constexpr size_t kBatchBytes = size_t{16} << 20;
/// From this share on, a fault is the nature of the data, as when a template is used for summaries.
constexpr double kMeantShare = 0.9;

constexpr std::array kDescriptions{"repeated", "copied from the source", "garbled", "of wildly different lengths",
                                   "in the wrong language"};

constexpr uint32_t bit_of(Noise noise) { return 1U << static_cast<int>(noise); }

/// Finds the texts that are not in the language that they are said to be in. The detector errs on short ones, so such a
/// text must also consist of words that are rare in the corpus's other texts of that language.
class LanguageSearch {
 public:
  void add(size_t row, const std::string& language, const LanguageCheck& check, std::string_view words) {
    if (!check.agrees && check.likeliest.empty()) return;
    Language& own = languages_.try_emplace(language, Language{languages_.size()}).first->second;
    Suspect suspect{row, &own, check.agrees ? nullptr : &own.sure_others[check.likeliest], check.is_sure};
    ++(check.agrees ? own.texts : check.is_sure ? *suspect.alike : own.unsure);
    while (!words.empty() && (check.agrees || suspect.size < suspect.words.size())) {
      const auto slot = static_cast<uint32_t>(random_bits(text_hash(take_until(words, ' ')), own.number) % kSlots);
      check.agrees ? void(++counts_[slot]) : void(suspect.words[suspect.size++] = slot);
      own.words += check.agrees ? 1 : 0;
    }
    if (!check.agrees) suspects_.push_back(suspect);
  }

  /// Returns false if some side is mostly in one other language. It is then misnamed, or the detector lacks its own.
  bool finish(const std::function<void(size_t row)>& drop) const {
    bool are_named_right = true;
    for (const Suspect& suspect : suspects_) {
      const Language& own = *suspect.language;
      const auto is_usual = [&](uint32_t slot) { return counts_[slot] * kRareWord > own.words; };
      const auto usual =
          static_cast<size_t>(std::ranges::count_if(std::span(suspect.words).first(suspect.size), is_usual));
      const bool knows_words = own.texts >= kManyTexts;
      const bool is_foreign = suspect.is_sure ? 2 * usual < suspect.size && (knows_words || suspect.size >= kLongText)
                                              : knows_words && suspect.size >= 3 && 4 * usual <= suspect.size;
      if (*suspect.alike > own.texts) are_named_right = false;
      if (is_foreign && *suspect.alike <= own.texts && (suspect.is_sure || own.unsure < own.texts)) drop(suspect.row);
    }
    return are_named_right;
  }

 private:
  static constexpr uint64_t kSlots = 1 << 21;
  static constexpr int64_t kRareWord = 50'000;  ///< under one in so many words
  static constexpr int64_t kManyTexts = 2000;   ///< enough to know a language's usual words
  static constexpr size_t kLongText = 5;        ///< words, for the detector to be trusted without those

  struct Language {
    uint64_t number = 0;
    int64_t texts = 0;  ///< in which the detector finds it
    int64_t words = 0;  ///< of those
    int64_t unsure = 0;
    std::map<std::string, int64_t> sure_others;
  };
  struct Suspect {
    size_t row = 0;
    const Language* language = nullptr;
    int64_t* alike = nullptr;  ///< the count of the texts that are surely in the same other language
    bool is_sure = false;
    uint8_t size = 0;
    std::array<uint32_t, 12> words{};
  };

  std::map<std::string, Language> languages_;
  std::vector<int64_t> counts_ = std::vector<int64_t>(kSlots);  ///< by the hash of a language and a word
  std::deque<Suspect> suspects_;
};

class NoiseSearch {
 public:
  void add(TranslationRow row) {
    batch_bytes_ += row.source.size() + row.target.size() + row.guidance.context.size();
    batch_.push_back(std::move(row));
    if (batch_.size() == kBatchRows || batch_bytes_ >= kBatchBytes) flush();
  }

  std::vector<int32_t> finish() {
    flush();
    uint32_t spared = 0;
    for (const Noise noise : {Noise::copy, Noise::garbled, Noise::length}) {
      const auto count = static_cast<double>(std::ranges::count(noise_, noise));
      if (count == 0 || count < kMeantShare * static_cast<double>(noise_.size())) continue;
      spared |= bit_of(noise);
      std::ranges::replace(noise_, noise, Noise::none);
    }
    const auto drop = [&](size_t row, Noise noise) { noise_[row] = noise_[row] == Noise::none ? noise : noise_[row]; };
    if (!languages_.finish([&](size_t row) { drop(row, Noise::language); })) spared |= bit_of(Noise::language);
    std::ranges::sort(hashes_);
    for (size_t at = 1; at < hashes_.size(); ++at) {
      if (hashes_[at].first == hashes_[at - 1].first) drop(hashes_[at].second, Noise::duplicate);
    }
    std::vector<int32_t> entry(noise_.size() + 1, static_cast<int32_t>(spared));
    std::ranges::transform(noise_, entry.begin(), [](Noise noise) { return static_cast<int32_t>(noise); });
    return entry;
  }

 private:
  void flush() {
    std::vector<LanguagePair> pairs;
    for (const TranslationRow& row : batch_) {
      const auto [known, is_new] = canonical_.try_emplace({row.from, row.to});
      if (is_new) known->second = known->first.canonical();
      pairs.push_back(known->second);
    }
    const size_t first = hashes_.size();
    hashes_.resize(first + batch_.size());
    std::vector<PairCheck> checks(batch_.size());
#pragma omp parallel for schedule(dynamic, 64)
    for (size_t index = 0; index < batch_.size(); ++index) {
      const TranslationRow& row = batch_[index];
      const std::string source = to_nfc(trim(row.source));
      const std::string target = to_nfc(trim(row.target));
      hashes_[first + index] = {
          text_hash(fmt::format("{} {} {} {} {}{}{}", pairs[index].from, pairs[index].to, source.size(), target.size(),
                                source, target, row.guidance.text())),
          first + index};
      checks[index] = check_pair(pairs[index], source, target);
    }
    for (size_t index = 0; index < batch_.size(); ++index) {
      const PairCheck& check = checks[index];
      noise_.push_back(check.noise);
      languages_.add(first + index, pairs[index].from, check.sides[0], check.words[0]);
      languages_.add(first + index, pairs[index].to, check.sides[1], check.words[1]);
    }
    batch_.clear();
    batch_bytes_ = 0;
    if (clock_.is_due()) log_progress("cleaning: " + format_count(std::ssize(noise_), "pair"));
  }

  std::vector<TranslationRow> batch_;
  size_t batch_bytes_ = 0;
  std::vector<Noise> noise_;
  std::vector<std::pair<uint64_t, size_t>> hashes_;  ///< with each row's index
  LanguageSearch languages_;
  std::map<LanguagePair, LanguagePair> canonical_;
  ProgressClock clock_;
};

/// Each once, and none dropped.
void read_translations(Input input, const std::function<void(TranslationRow, const RowReader&)>& take) {
  input.cleaning_cache.reset();
  input.directions = Input::Directions::given;
  read_rows(input, [&](DataRow row, const RowReader& reader) {
    if (auto* pair = std::get_if<TranslationRow>(&row)) take(std::move(*pair), reader);
  });
}

}  // namespace

Cleaning::Cleaning(const Input& input) {
  if (!input.cleaning_cache || !starts_with_translation(input)) return;
  const auto search = [&](TokenFileWriter& out) {
    NoiseSearch all;
    read_translations(input, [&](TranslationRow row, const RowReader& /*reader*/) { all.add(std::move(row)); });
    out.add(all.finish());
    return int64_t{0};
  };
  const std::string key = fmt::format("{:d}{}", input.kind == Input::Kind::parallel, input.reading_key());
  const TokenStream stream = TokenStream::open(input.corpus(), {kFolderName, key, kEntryValues, search},
                                               choose_cache_folder(*input.cleaning_cache));
  std::vector<int32_t> entry(stream.size());
  stream.read(0, entry);
  spared_ = entry.back();
  entry.pop_back();
  for (const int32_t noise : entry) {
    noise_.push_back(static_cast<Noise>(noise));
    if (noise != 0) ++counts_.at(noise - 1);
  }
  if (counts_ != NoiseCounts{}) fingerprint_ = stream.fingerprint();
}

fs::path Cleaning::report(const Input& input) const {
  std::string causes;
  for (size_t cause = 0; cause < counts_.size(); ++cause) {
    if ((spared_ & bit_of(static_cast<Noise>(cause + 1))) != 0)
      warn("{}: most pairs seem {}, so that is taken as meant, and they are kept", input.name, kDescriptions[cause]);
    if (counts_[cause] > 0)
      causes += fmt::format("{}{} {}", causes.empty() ? "" : ", ", format_count(counts_[cause]), kDescriptions[cause]);
  }
  if (causes.empty()) return {};

  std::string key = fingerprint_ + input.reading_key() + CorpusVersion(input.corpus()).hex();
  for (const CorpusFile& file : input.files) key += '\n' + file.path;
  fs::path path = choose_cache_folder(input.cleaning_cache.value()) / kFolderName / (checksum_of_text(key) + ".jsonl");
  if (!fs::exists(path)) {
    StagedFile file(path);
    std::string lines;
    int64_t index = 0;
    read_translations(input, [&](const TranslationRow& row, const RowReader& reader) {
      const Noise noise = noise_of(index++);
      if (noise == Noise::none) return;
      const nlohmann::ordered_json line{{"cause", kNoiseNames[static_cast<size_t>(noise) - 1]},
                                        {"place", replace_invalid_utf8(reader.place())},
                                        {"from", row.from},
                                        {"to", row.to},
                                        {"source", row.source},
                                        {"target", row.target}};
      lines += line.dump() + '\n';
      if (lines.size() >= kBatchBytes) file.write(std::as_bytes(std::span<const char>(std::exchange(lines, {}))));
    });
    file.write(std::as_bytes(std::span(lines)));
    file.commit();
  }
  note("{}: dropped {} of {} as noise: {}. They are listed in {}, and --keep-noisy keeps them.", input.name,
       format_count(std::accumulate(counts_.begin(), counts_.end(), int64_t{0})),
       format_count(std::ssize(noise_), "pair"), causes, path.string());
  return path;
}

}  // namespace octavo
