#pragma once

#include <string>

#include "core/error.h"

namespace octavo::serve {

class Exchange;

/// Any other InputError is a 400, and any other exception a 500.
class HttpError : public InputError {
 public:
  HttpError(int code, const std::string& message, std::string field = {})
      : InputError(message), status(code), parameter(std::move(field)) {}

  int status;
  std::string parameter;  ///< the one at fault, or empty
};

bool is_deepl_path(std::string_view path);

/// Ends the exchange with the error, in the form of its route's protocol. In a stream that is a last event.
void send_error(Exchange& exchange, const std::exception& error);

}  // namespace octavo::serve
