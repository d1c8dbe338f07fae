#include "translate/translation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/characters.h"
#include "text/chat/completion.h"
#include "text/nfc.h"
#include "translate/languages.h"

namespace octavo {
namespace {

constexpr std::string_view kPlainPattern = "{from}: {source}\n{to}: {target}";
constexpr std::string_view kChatPattern = "Translate from {from} to {to}:\n{source}";
constexpr std::string_view kTarget = "{target}";
constexpr std::string_view kSource = "{source}";

/// Stands in for a text, to find where a template puts it. It is in a private-use area, so no template has it.
constexpr std::string_view kMarker = "\U000F0000";

/// A model that can reason first is asked for the translation alone.
constexpr std::string_view kChatVariables = R"({"enable_thinking": false})";

/// `value_of` takes a field with its braces.
template <class ValueOf>
TracedText expand(std::string_view pattern, const ValueOf& value_of) {
  TracedText text;
  while (!pattern.empty()) {
    size_t length = 1;
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      text.append(pattern.substr(0, 1));
      length = 2;
    } else if (pattern.front() == '{') {
      length = std::min(pattern.find('}'), pattern.size() - 1) + 1;
      text.append(value_of(pattern.substr(0, length)));
    } else {
      text.append(pattern.substr(0, 1));
    }
    pattern.remove_prefix(length);
  }
  return text;
}

/// Whether `known` is the language of a code as the user spelled it, with at most a region or a script added.
bool covers(const std::string& spelled, const std::string& known) {
  const std::string asked = canonical_language(spelled);
  if (asked.empty() || asked == known) return true;
  const std::string script = named_script(spelled);
  const std::string own = script_of(known);
  if (!script.empty() && !own.empty() && script != own) return false;
  const std::string language = asked.substr(0, asked.find('-')) + '-';
  return known.starts_with(asked + '-') || (asked == language + own && known.starts_with(language));
}

/// The same, or with the region left out.
bool may_mean(const std::string& spelled, const std::string& known) {
  if (covers(spelled, known)) return true;
  const std::string asked = canonical_language(spelled);
  const std::string language = asked.substr(0, asked.find('-'));
  const std::string script = named_script(spelled);
  if (script.empty()) return known == language;
  return script == script_of(known) && (known == language || known == language + '-' + script);
}

/// Those that fit on both sides, and of them only those with the most exact sides.
template <class Fits>
std::vector<LanguagePair> closest(const std::vector<LanguagePair>& pairs, const LanguagePair& asked, const Fits& fits) {
  const LanguagePair pair = asked.canonical();
  std::vector<LanguagePair> fitting;
  int best = 0;
  for (const LanguagePair& known : pairs) {
    const int exact = (known.from == pair.from ? 1 : 0) + (known.to == pair.to ? 1 : 0);
    if (!fits(asked.from, known.from) || !fits(asked.to, known.to) || exact < best) continue;
    if (exact > std::exchange(best, exact)) fitting.clear();
    fitting.push_back(known);
  }
  return fitting;
}

TracedText render_with_codes(const ChatTemplate& chat, const LanguagePair& pair, std::string_view source) {
  const auto spelled = [](const std::string& code) {  // pt-BR, zh-Hant
    const size_t hyphen = std::min(code.find('-'), code.size() - 1) + 1;
    const size_t capitals = code.size() - hyphen == 4 ? 1 : code.size() - hyphen;
    return code.substr(0, hyphen) + upper_case(code.substr(hyphen, capitals)) + code.substr(hyphen + capitals);
  };
  const nlohmann::json part{{"type", "text"},
                            {"source_lang_code", spelled(pair.from)},
                            {"target_lang_code", spelled(pair.to)},
                            {"text", source}};
  return chat.render({{{"user", "", nlohmann::json{{"content", nlohmann::json::array({part})}}.dump()}}}, true);
}

bool reads_codes(const ChatTemplate& chat) {
  try {
    // Another template may print the whole list.
    const std::string prompt = render_with_codes(chat, {"en", "de"}, "?").bytes();
    return prompt.find("source_lang_code") == std::string::npos &&
           prompt != render_with_codes(chat, {"en", "fr"}, "?").bytes();
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

LanguagePair LanguagePair::canonical() const { return {canonical_language(from), canonical_language(to)}; }

Translation Translation::with_pattern(std::string_view pattern, bool chat) {
  const std::string_view usual = chat ? kChatPattern : kPlainPattern;
  Translation translation{std::string(pattern.empty() ? usual : pattern), chat};
  const std::string text = translation.fill({}, kMarker).text.bytes();
  if (text.find(kMarker) == std::string::npos || text.find(kMarker) != text.rfind(kMarker)) {
    reject("the translation template must have {} once, where the text to translate goes", kSource);
  }
  return translation;
}

bool Translation::knows(const LanguagePair& pair) const {
  return std::ranges::find(pairs, pair.canonical()) != pairs.end();
}

std::vector<LanguagePair> Translation::covered_by(const LanguagePair& pair) const {
  return closest(pairs, pair, covers);
}

std::vector<LanguagePair> Translation::meant_by(const LanguagePair& asked) const {
  return closest(pairs, asked, may_mean);
}

LanguagePair Translation::resolve(const LanguagePair& asked) const {
  const std::vector<LanguagePair> fitting = meant_by(asked);
  if (fitting.size() == 1) return fitting.front();
  if (!fitting.empty()) reject("the model translates {}; name the source and the target language", describe_pairs());
  reject("the model is not trained to translate{}{}, only {}; choose among those",
         asked.from.empty() ? "" : " from " + asked.from, asked.to.empty() ? "" : " to " + asked.to, describe_pairs());
}

void Translation::add(const LanguagePair& pair, Cues trained) {
  if (trained != 0) cues[pair.canonical()] |= trained;
  if (knows(pair)) return;
  const LanguagePair& added = pairs.emplace_back(pair.canonical());
  for (const std::string& code : {added.from, added.to}) names.try_emplace(code, language_name(code));
}

Cues Translation::cues_for(const LanguagePair& pair) const {
  std::optional<Cues> shared;
  for (const LanguagePair& known : pairs) {
    if (known.to != pair.to || (!pair.from.empty() && known.from != pair.from)) continue;
    shared = shared.value_or(kAllCues) & (cues.contains(known) ? cues.at(known) : 0);
  }
  return shared.value_or(0);
}

std::string Translation::describe_pairs() const {
  std::string list;
  for (const LanguagePair& pair : pairs)
    list += fmt::format("{}{} to {}", list.empty() ? "" : ", ", pair.from, pair.to);
  return list;
}

std::string Translation::name_of(std::string_view code) const {
  const std::string canonical = canonical_language(code);
  const auto saved = names.find(canonical);
  return saved == names.end() ? language_name(canonical) : saved->second;
}

Translation::Filled Translation::fill(const LanguagePair& pair, std::string_view source) const {
  std::string_view head = pattern;
  const bool places_target = head.ends_with(kTarget);
  if (places_target) head.remove_suffix(kTarget.size());
  // Tokenizers join a space to the word after it, so a prompt must not end in one.
  std::string lead(head.substr(is_verbatim ? head.size() : head.find_last_not_of(' ') + 1));
  head.remove_suffix(lead.size());
  if (!places_target && lead.empty() && !head.ends_with('\n')) lead = " ";

  const auto value_of = [&](std::string_view field) {
    if (field == kSource) return to_nfc(source);
    if (field == "{from}") return name_of(pair.from);
    if (field == "{to}") return name_of(pair.to);
    if (field == "{from_code}") return canonical_language(pair.from);
    if (field == "{to_code}") return canonical_language(pair.to);
    reject(
        "the translation template has {}; its fields are {{source}}, {{from}}, {{to}}, {{from_code}}, {{to_code}} and, "
        "at its very end, {{target}}. Write {{{{ for a brace",
        field);
  };
  const auto traced = [&](std::string_view field) {
    return is_verbatim && field.ends_with("_code}") ? TracedText(value_of(field)) : TracedText(value_of(field), 0);
  };
  return {expand(head, traced), lead};
}

TranslationPrompts::TranslationPrompts(Tokenizer tokenizer, Translation translation)
    : tokenizer_(std::move(tokenizer)),
      translation_(std::move(translation)),
      opening_(tokenizer_.encode("")),
      end_token_(required_end_token(tokenizer_)) {
  if (!translation_.chat) return;
  chat_ = ChatTemplate::of(tokenizer_);
  if (!chat_) reject("the model translates through its chat template, and has none; restore its chat_template.jinja");
  opening_.clear();
  end_token_ = chat_->end_of_turn().value_or(end_token_);
  takes_codes_ = reads_codes(*chat_);
  if (takes_codes_) return;

  Chat chat{{{"user", "?"}}, std::string(kChatVariables)};
  const std::string asked = chat_->render(chat, true).bytes();
  chat.messages.push_back({"assistant", std::string(kMarker)});
  const std::string answered = chat_->render(chat, false).bytes();
  if (const size_t at = answered.find(kMarker); at != std::string::npos && answered.starts_with(asked)) {
    chat_lead_ = answered.substr(asked.size(), at - asked.size());
  }
  if (chat_->render_request(TracedText("?", 0), kChatVariables).insertions().empty()) {
    reject("the chat template leaves out the user's message; correct it");
  }
}

Translation::Filled TranslationPrompts::render(const LanguagePair& pair, std::string_view source,
                                               const Guidance& guidance) const {
  if (takes_codes_) return {render_with_codes(chat_.value(), pair.canonical(), to_nfc(source)), ""};
  Translation::Filled filled = translation_.fill(pair, source);
  if (guidance.cues() != 0) filled.text = TracedText(guidance.text(), 0).append(filled.text);
  if (chat_) filled = {chat_->render_request(filled.text, kChatVariables), chat_lead_};
  return filled;
}

std::vector<int32_t> TranslationPrompts::encode(const TracedText& rendered) const {
  std::vector<int32_t> ids = tokenizer_.encode_traced(rendered);
  if (ids.empty() || opening_.empty() || ids.front() != opening_.front()) {
    ids.insert(ids.begin(), opening_.begin(), opening_.end());
  }
  if (ids.empty()) ids.push_back(end_token_);
  return ids;
}

std::vector<int32_t> TranslationPrompts::prompt(const LanguagePair& pair, std::string_view source,
                                                const Guidance& guidance) const {
  return encode(render(pair, source, guidance).text);
}

Cues TranslationPrompts::cues_for(const LanguagePair& pair) const {
  if (takes_codes_) return 0;
  return chat_ && translation_.pairs.empty() ? kFormalityCue | kContextCue : translation_.cues_for(pair);
}

MarkedIds TranslationPrompts::example(const LanguagePair& pair, std::string_view source, std::string_view target,
                                      const Guidance& guidance) const {
  Translation::Filled filled = render(pair, source, guidance);
  return join_answer(encode(filled.text),
                     encode_answer(tokenizer_, filled.text.bytes(), filled.lead.append(target), false), end_token_);
}

}  // namespace octavo
