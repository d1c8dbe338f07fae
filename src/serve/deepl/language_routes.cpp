#include <map>
#include <set>

#include "serve/deepl/deepl_request.h"
#include "serve/json_text.h"
#include "text/characters.h"
#include "translate/languages.h"

namespace octavo::serve {
namespace {

constexpr std::string_view kTranslating = " translate_text translate_document ";

/// DeepL's clients refuse these two as targets unless they have a region.
std::string target_code(const std::string& code) {
  if (code == "en") return "EN-US";
  if (code == "zh-tw") return "ZH-HANT";
  return code == "pt" ? "PT-PT" : upper_case(code);
}

/// A model with none of its own is asked for any.
std::vector<LanguagePair> pairs_of(const Translation& translation) {
  std::vector<LanguagePair> pairs = translation.pairs;
  const std::vector<std::string> all = pairs.empty() ? named_languages() : std::vector<std::string>();
  for (const std::string& from : all) {
    for (const std::string& to : all) {
      if (from != to) pairs.push_back({from, to});
    }
  }
  return pairs;
}

}  // namespace

Reply languages_v2(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  const std::optional<Field> type = fields.take("type");
  if (type && type->text() != "source" && type->text() != "target") type->refuse("must be source or target");
  fields.ignore({"auth_key"});
  fields.refuse_rest();
  const bool targets = type && type->text() == "target";

  const Translation& translation = call.translator().translation();
  std::map<std::string, std::string> codes;
  for (const auto& [from, to] : pairs_of(translation))
    codes[targets ? target_code(to) : upper_case(from)] = targets ? to : from;
  std::string items;
  for (const auto& [shown, code] : codes) {
    add_item(items,
             fmt::format(R"({{"language":{},"name":{}{}}})", json_string(shown), json_string(translation.name_of(code)),
                         targets ? fmt::format(R"(,"supports_formality":{})",
                                               call.translator().follows(kFormalityCue, {"", code}))
                                 : ""));
  }
  return {'[' + items + ']'};
}

Reply languages_v3(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  const Field resource = body->fields().require("resource");
  const bool translates = is_one_of(resource.text(), kTranslating);
  if (is_one_of(resource.text(), " voice write style_rules translation_memory ")) return {"[]"};
  if (!translates && resource.text() != "glossary")
    resource.refuse("must be translate_text, translate_document or glossary");

  const Translation& translation = call.translator().translation();
  std::map<std::string, std::pair<bool, bool>> uses;
  for (const LanguagePair& pair : pairs_of(translation)) uses[pair.from].first = uses[pair.to].second = true;
  std::string items;
  for (const auto& [code, use] : uses) {
    std::string features;
    const auto add = [&](std::string_view name, bool has) {
      if (has && translates) add_item(features, fmt::format(R"("{}":{{"status":"stable"}})", name));
    };
    add("auto_detection", use.first);
    add("formality", use.second && call.translator().follows(kFormalityCue, {"", code}));
    add("glossary", true);
    add("tag_handling", resource.text() == "translate_text");
    add_item(
        items,
        fmt::format(
            R"({{"lang":{},"name":{},"usable_as_source":{},"usable_as_target":{},"status":"stable","features":{{{}}}}})",
            json_string(code), json_string(translation.name_of(code)), use.first, use.second, features));
  }
  return {'[' + items + ']'};
}

Reply language_resources(const DeeplCall& call) {
  call.translator();
  constexpr std::string_view kFeatures =
      R"({"name":"auto_detection","needs_source_support":true},{"name":"formality","needs_target_support":true},)"
      R"({"name":"glossary","needs_source_support":true,"needs_target_support":true})";
  return {fmt::format(
      R"([{{"name":"translate_text","features":[{0},{{"name":"tag_handling","needs_source_support":true,"needs_target_support":true}}]}},)"
      R"({{"name":"translate_document","features":[{0}]}},{{"name":"glossary","features":[]}}])",
      kFeatures)};
}

Reply glossary_language_pairs(const DeeplCall& call) {
  std::set<std::string> listed;
  for (const LanguagePair& pair : pairs_of(call.translator().translation())) {
    const auto [from, to] = glossary_pair(pair);
    listed.insert(fmt::format(R"({{"source_lang":{},"target_lang":{}}})", json_string(from), json_string(to)));
  }
  std::string items;
  for (const std::string& item : listed) add_item(items, item);
  return {fmt::format(R"({{"supported_languages":[{}]}})", items)};
}

}  // namespace octavo::serve
