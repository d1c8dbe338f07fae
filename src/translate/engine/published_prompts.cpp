#include "translate/engine/published_prompts.h"

#include <array>

#include "core/log.h"
#include "data/chat_choice.h"
#include "text/characters.h"

namespace octavo {
namespace {

struct PublishedPrompt {
  std::string_view name;  ///< a part of the model's, in lower case
  std::string_view pattern;
  bool chat = true;
};

constexpr std::string_view kHunyuan =
    "Translate the following segment into {to}, without additional explanation.\n\n{source}";
constexpr std::string_view kTower = "Translate the following {from} source text to {to}:\n{from}: {source}\n{to}: ";
constexpr std::string_view kInstruct =
    "Translate the following text from {from} to {to}. Reply with the translation alone.\n\n{source}";

// Most of these share their architecture with other models, so only their names tell them apart.
constexpr std::array kPublishedPrompts{
    PublishedPrompt{"hy-mt", kHunyuan},
    PublishedPrompt{"hunyuan-mt", kHunyuan},
    PublishedPrompt{"tower-plus", kTower},
    PublishedPrompt{"eurollm", kTower},
    PublishedPrompt{"seed-x", "Translate the following {from} sentence into {to}:\n{source} <{to_code}>", false},
};

/// The hub's cache has a model's name two folders above its files.
std::string name_of_folder(const std::filesystem::path& path) {
  const std::filesystem::path folder = (std::filesystem::absolute(path).lexically_normal() / "").parent_path();
  return lower_case(
      (folder.parent_path().filename() == "snapshots" ? folder.parent_path().parent_path() : folder).filename());
}

}  // namespace

std::optional<Translation> translation_of(const ModelFolder& folder, std::string_view pattern) {
  const std::optional<Translation>& own = folder.config().translation;
  const std::string given = replace_all(pattern, "\\n", "\n");
  if (own && !own->pairs.empty() && (given.empty() || given == own->pattern)) return own;
  const bool has_chat = has_own_chat_template(folder.tokenizer());
  if (!given.empty()) {
    if (own && !own->pairs.empty())
      warn("--translation-template replaces the one with which the model learned {}", own->describe_pairs());
    return Translation::with_pattern(given, has_chat);
  }
  const std::string name = name_of_folder(folder.path());
  for (const PublishedPrompt& prompt : kPublishedPrompts) {
    if (name.find(prompt.name) != std::string::npos && (has_chat || !prompt.chat))
      return Translation{.pattern = std::string(prompt.pattern), .chat = prompt.chat, .is_verbatim = true};
  }
  if (!has_chat) return {};
  return Translation::with_pattern(folder.config().family == "hunyuan_v1_dense" ? kHunyuan : kInstruct, true);
}

}  // namespace octavo
