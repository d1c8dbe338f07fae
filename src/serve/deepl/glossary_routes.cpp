// A glossary of version 2 is one of version 3 with a single dictionary.

#include <algorithm>

#include "data/formats/term_table.h"
#include "serve/deepl/deepl_request.h"
#include "serve/errors.h"
#include "serve/json_text.h"
#include "text/characters.h"

namespace octavo::serve {
namespace {

constexpr size_t kMostDictionaries = 1024;
constexpr size_t kMostNameBytes = 1024;
constexpr int kNoContent = 204;

LanguagePair read_pair(Fields& fields) {
  const auto read = [&](std::string_view key) {
    const Field field = fields.require(key);
    const std::string code = glossary_pair({field.text()}).from;
    if (code.size() < 2 || code.size() > 3 || code.find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string::npos)
      field.refuse("must be a language's code, such as de");
    return code;
  };
  return {read("source_lang"), read("target_lang")};
}

Dictionary read_dictionary(Fields& fields) {
  const LanguagePair pair = read_pair(fields);
  const std::optional<Field> format = fields.take("entries_format");
  if (format && !is_one_of(format->text(), " tsv csv ")) format->refuse("must be tsv or csv");
  const Field entries = fields.require("entries");
  const std::string& text = entries.text();
  try {
    return {pair, 0, parse_terms(text, format && format->text() == "csv" ? ',' : '\t', pair)};
  } catch (const InputError& error) {
    entries.refuse(fmt::format("cannot be read: {}", error.what()));
  }
}

std::vector<Dictionary> read_dictionaries(const Field& field) {
  std::vector<Dictionary> all;
  for (const Field& item : field.items(kMostDictionaries)) {
    Fields fields(item);
    Dictionary dictionary = read_dictionary(fields);
    if (std::ranges::count(all, dictionary.pair, &Dictionary::pair) > 0)
      item.refuse("has the languages of an earlier one; join the two");
    all.push_back(std::move(dictionary));
  }
  return all;
}

std::string read_name(const Field& field) {
  if (trim(field.text()).empty() || field.text().size() > kMostNameBytes)
    field.refuse(fmt::format("must have from 1 to {} bytes", kMostNameBytes));
  return field.text();
}

/// A term that it has already gets the new target.
void merge(Dictionary added, StoredGlossary& glossary) {
  Dictionary* own = glossary.find(added.pair);
  if (own == nullptr) return glossary.dictionaries.push_back(std::move(added));
  std::unordered_map<std::string, size_t> places;
  for (const content::Term& term : own->terms) places.emplace(term.source, places.size());
  for (content::Term& term : added.terms) {
    const auto place = places.find(term.source);
    (place == places.end() ? own->terms.emplace_back() : own->terms[place->second]) = std::move(term);
  }
}

std::string languages_json(const Dictionary& dictionary) {
  return fmt::format(R"("source_lang":{},"target_lang":{})", json_string(dictionary.pair.from),
                     json_string(dictionary.pair.to));
}

std::string counted_json(const Dictionary& dictionary) {
  return fmt::format(R"({},"entry_count":{})", languages_json(dictionary), dictionary.count);
}

std::string glossary_json(const StoredGlossary& glossary, int version) {
  std::string items;
  for (const Dictionary& dictionary : glossary.dictionaries) add_item(items, '{' + counted_json(dictionary) + '}');
  return fmt::format(R"({{"glossary_id":{},"name":{},"creation_time":{},{}}})", json_string(glossary.id),
                     json_string(glossary.name), json_string(glossary.created),
                     version == 2 ? R"("ready":true,)" + counted_json(glossary.dictionaries.at(0))
                                  : fmt::format(R"("dictionaries":[{}])", items));
}

std::string as_tsv(const Dictionary& dictionary) {
  std::string text;
  for (const auto& [source, target] : dictionary.terms)
    text += fmt::format("{}{}\t{}", text.empty() ? "" : "\n", source, target);
  return text;
}

StoredGlossary read_for(const DeeplCall& call, int version, bool with_terms) {
  StoredGlossary glossary = call.state.glossaries.read(call.client.owner, call.id, with_terms);
  if (version == 2 && glossary.dictionaries.size() != 1)
    reject("the glossary does not have exactly one dictionary; use the routes under /v3");
  return glossary;
}

Dictionary& require_dictionary(StoredGlossary& glossary, const LanguagePair& pair) {
  if (Dictionary* found = glossary.find(pair)) return *found;
  throw HttpError(404, fmt::format("the glossary has no dictionary from {} to {}", pair.from, pair.to));
}

Reply get_or_delete(const DeeplCall& call, int version) {
  if (call.method == "DELETE") {
    call.state.glossaries.remove(call.client.owner, call.id);
    return {"", kNoContent};
  }
  if (!call.id.empty()) return {glossary_json(read_for(call, version, false), version)};
  std::string items;
  for (const StoredGlossary& one : call.state.glossaries.list(call.client.owner)) {
    if (version == 3 || one.dictionaries.size() == 1) add_item(items, glossary_json(one, version));
  }
  return {fmt::format(R"({{"glossaries":[{}]}})", items)};
}

}  // namespace

Reply glossaries_v2(const DeeplCall& call) {
  if (call.method != "POST") return get_or_delete(call, 2);
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  StoredGlossary glossary{.name = read_name(fields.require("name")), .dictionaries = {read_dictionary(fields)}};
  return {glossary_json(call.state.glossaries.create(call.client.owner, std::move(glossary)), 2), 201};
}

Reply glossary_entries_v2(const DeeplCall& call) {
  return {as_tsv(read_for(call, 2, true).dictionaries.front()), 200, "text/tab-separated-values; charset=utf-8"};
}

Reply glossaries_v3(const DeeplCall& call) {
  if (call.method != "POST" && call.method != "PATCH") return get_or_delete(call, 3);
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  if (call.method == "POST") {
    StoredGlossary glossary{.name = read_name(fields.require("name")),
                            .dictionaries = read_dictionaries(fields.require("dictionaries"))};
    return {glossary_json(call.state.glossaries.create(call.client.owner, std::move(glossary)), 3), 201};
  }
  const std::optional<Field> name = fields.take("name");
  const std::optional<Field> listed = fields.take("dictionaries");
  std::vector<Dictionary> added = listed ? read_dictionaries(*listed) : std::vector<Dictionary>();
  return {glossary_json(call.state.glossaries.update(call.client.owner, call.id,
                                                     [&](StoredGlossary& glossary) {
                                                       if (name) glossary.name = read_name(*name);
                                                       for (Dictionary& dictionary : added)
                                                         merge(std::move(dictionary), glossary);
                                                     }),
                        3)};
}

Reply glossary_entries_v3(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  StoredGlossary glossary = read_for(call, 3, true);
  const Dictionary& dictionary = require_dictionary(glossary, read_pair(fields));
  // The specification has these keys at the top, and DeepL's clients read them from a list.
  const std::string keys = fmt::format(R"({},"entries":{},"entries_format":"tsv")", languages_json(dictionary),
                                       json_string(as_tsv(dictionary)));
  return {fmt::format(R"({{{0},"dictionaries":[{{{0}}}]}})", keys)};
}

Reply glossary_dictionaries(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  const bool removes = call.method == "DELETE";
  Dictionary given = removes ? Dictionary{read_pair(fields)} : read_dictionary(fields);
  StoredGlossary changed = call.state.glossaries.update(call.client.owner, call.id, [&](StoredGlossary& glossary) {
    if (removes) require_dictionary(glossary, given.pair);
    std::erase_if(glossary.dictionaries, [&](const Dictionary& one) { return one.pair == given.pair; });
    if (!removes) glossary.dictionaries.push_back(given);
  });
  return removes ? Reply{"", kNoContent} : Reply{'{' + counted_json(changed.dictionaries.back()) + '}'};
}

}  // namespace octavo::serve
