#pragma once

// DeepL's routes. Each runs on a worker thread, and touches the metrics only through its answer.

#include "serve/answer.h"
#include "serve/client.h"
#include "serve/deepl/document_store.h"
#include "serve/deepl/glossary_store.h"
#include "serve/served_model.h"

namespace octavo::serve {

struct Metrics;

/// What the routes keep between requests.
struct DeeplState {
  explicit DeeplState(const std::filesystem::path& folder) : glossaries(folder), documents(folder) {}

  GlossaryStore glossaries;
  DocumentStore documents;
};

/// Parameters may come as JSON or as a form, and in the query too.
struct DeeplCall {
  std::shared_ptr<const ServedModel> model;  ///< the key's default
  DeeplState& state;
  Metrics& metrics;
  Client client;
  std::string_view method;
  std::string id;  ///< in the path, of a glossary or a document
  std::string content_type;
  std::string query;
  std::string_view body;

  /// Refuses a model that is none.
  const Translator& translator() const;
};

Work prepare_translation(const DeeplCall& call);
Work prepare_document(const DeeplCall& call);
Reply document_status(const DeeplCall& call);
Reply document_result(const DeeplCall& call);

Reply languages_v2(const DeeplCall& call);
Reply languages_v3(const DeeplCall& call);
Reply language_resources(const DeeplCall& call);
Reply glossary_language_pairs(const DeeplCall& call);

Reply glossaries_v2(const DeeplCall& call);
Reply glossary_entries_v2(const DeeplCall& call);
Reply glossaries_v3(const DeeplCall& call);
Reply glossary_entries_v3(const DeeplCall& call);
Reply glossary_dictionaries(const DeeplCall& call);

/// On the event loop. Of the client's key, or of all where there are no keys.
std::string translation_usage(const DeeplCall& call);

}  // namespace octavo::serve
