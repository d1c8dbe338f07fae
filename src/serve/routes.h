#pragma once

#include <memory>
#include <string>

namespace octavo::serve {

class Access;
class Dispatcher;
class Exchange;
class ModelCatalog;
struct DeeplState;
struct Metrics;
struct ServedModel;

/// What a route may use.
struct Services {
  ModelCatalog& models;
  const Access& access;
  Dispatcher& dispatcher;
  Metrics& metrics;
  DeeplState& deepl;
};

/// Answers it, or starts to. A refusal is thrown.
void route(const Services& services, const std::shared_ptr<Exchange>& exchange);

/// One of a few constants, so that no client can add to the labels of the metrics.
std::string_view route_name(std::string_view path);

/// The page itself, or a file that it uses.
void send_page_file(Exchange& exchange);
/// The JSON from which the page learns what the model can do.
std::string page_facts(const ServedModel& model);

}  // namespace octavo::serve
