#include "data/tokenized.h"

#include <algorithm>

#include "core/log.h"
#include "data/chat_choice.h"
#include "text/characters.h"

namespace octavo {

void report_left_out(const std::string& name, const RowCounts& counts) {
  if (counts.bad > 0)
    warn("{}: skipped {}. The first: {}", name, format_count(counts.bad, "bad row"), counts.first_bad);
  if (counts.one_sided > 0) {
    warn("{}: dropped {} with text in only one of the two languages, or in another direction", name,
         format_count(counts.one_sided, "row"));
  }
}

std::vector<TokenizedInput> tokenize_inputs(std::span<const Input> inputs, const Tokenizer& tokenizer,
                                            const Translation& translation, const std::filesystem::path& cache_folder) {
  std::optional<ExampleEncoder> encoder;
  std::vector<TokenizedInput> tokenized;
  for (const Input& input : inputs) {
    TokenizedInput& next = tokenized.emplace_back(
        TokenizedInput{.name = input.name, .weight = input.weight, .held_out_files = input.held_out_files});
    if (input.has_examples()) {
      if (!encoder) encoder.emplace(tokenizer, translation);
      next.examples = std::make_shared<ExampleFile>(open_examples(input, *encoder, tokenizer, cache_folder));
      const RowSummary& summary = next.examples->summary();
      next.is_augmented = input.augmented != 0;
      if (input.directions == Input::Directions::reversed || next.is_augmented || input.measured) continue;
      report_left_out(input.name, summary.left_out);
      const Cleaning cleaning(input);
      next.noise = cleaning.counts();
      next.dropped = cleaning.report(input);
      if (summary.has_chats && !has_chat_template(tokenizer)) {
        note("The model has no chat template, so {} takes a plain one. --chat-template gives another.", input.name);
      }
      if (input.directions == Input::Directions::both && summary.pairs.empty())
        warn("{} has no translations to reverse", input.name);
    } else {
      next.text = std::make_shared<TokenStream>(TokenStream::open(input.corpus(), tokenizer, cache_folder));
    }
  }
  return tokenized;
}

std::vector<TokenizedInput> tokenize_for_measuring(std::vector<Input> inputs, const Tokenizer& tokenizer,
                                                   const Translation& translation,
                                                   const std::filesystem::path& cache_folder) {
  for (Input& input : inputs) assume_trained_languages(input, translation);
  std::vector<TokenizedInput> tokenized = tokenize_inputs(inputs, tokenizer, translation, cache_folder);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto is_unlearned = [&](const auto& own) { return (own.second & ~translation.cues_for(own.first)) != 0; };
    const RowSummary summary = summarize({&tokenized[index], 1});
    if (translation.pairs.empty() || std::ranges::none_of(summary.cues, is_unlearned)) continue;
    inputs[index].measured = translation;
    tokenized[index].examples =
        tokenize_inputs({&inputs[index], 1}, tokenizer, translation, cache_folder).front().examples;
  }
  for (const LanguagePair& pair : summarize(tokenized).pairs) {
    if (translation.pairs.empty() || translation.knows(pair)) continue;
    warn("the model is not trained to translate {} to {}, only {}", pair.from, pair.to, translation.describe_pairs());
  }
  return tokenized;
}

RowSummary summarize(std::span<const TokenizedInput> inputs) {
  RowSummary all;
  for (const TokenizedInput& input : inputs) {
    if (!input.examples) continue;
    all.has_chats = all.has_chats || input.examples->summary().has_chats;
    for (const auto& [pair, cues] : input.examples->summary().cues) all.cues[pair] |= cues;
    for (const LanguagePair& pair : input.examples->summary().pairs) {
      if (std::ranges::find(all.pairs, pair.canonical()) == all.pairs.end()) all.pairs.push_back(pair.canonical());
    }
  }
  return all;
}

std::set<int64_t> example_lengths(std::span<const TokenizedInput> inputs) {
  std::set<int64_t> lengths;
  for (const TokenizedInput& input : inputs) {
    if (!input.examples) continue;
    input.examples->for_each([&](const StoredExample& example) {
      if (!example.is_text || example.is_rendered_chat) lengths.insert(std::ssize(example.words) - 1);
    });
  }
  return lengths;
}

Translation choose_translation(const DataSettings& settings, const std::optional<Translation>& own, bool has_chat) {
  // A shell makes it hard to type a line break.
  const std::string pattern = replace_all(settings.translation_template, "\\n", "\n");
  if (own && (pattern.empty() || pattern == own->pattern)) return *own;
  if (own && !own->pairs.empty())
    warn("--translation-template replaces the one with which the model learned {}", own->describe_pairs());
  return Translation::with_pattern(pattern, own ? own->chat : has_chat);
}

}  // namespace octavo
