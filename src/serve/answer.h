#pragma once

#include <memory>
#include <optional>

#include "infer/schedule/request.h"

namespace octavo::serve {

class Exchange;
struct ServedModel;

/// Writes what the engine makes for one HTTP request, in that request's protocol.
class Answer {
 public:
  virtual ~Answer() = default;

  virtual void start(Exchange& /*exchange*/) {}
  /// Of the request with this index. Returns whether that needs no more, though the engine may not have finished it.
  virtual bool add(Exchange& exchange, size_t index, Update update) = 0;
  /// Once `add` has returned true: a request to run in that one's place, under the same index.
  virtual std::optional<Request> take_retry() { return std::nullopt; }
  virtual void finish(Exchange& exchange) = 0;
};

/// Of a request that needs no engine.
struct Reply {
  std::string body;
  int status = 200;
  const char* type = "application/json";
};

/// An HTTP request, ready for the engine.
struct Work {
  std::vector<Request> requests;
  std::shared_ptr<Answer> answer;
  Sender sender;                             ///< of all the requests; the dispatcher numbers the call
  std::shared_ptr<const ServedModel> model;  ///< likewise; the dispatcher gives them its adapter
};

}  // namespace octavo::serve
