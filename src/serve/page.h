#pragma once

#include "serve/served_model.h"

namespace octavo::serve {

class Exchange;

/// The page itself, or a file that it uses.
void send_page_file(Exchange& exchange);

/// The JSON from which the page learns what the model can do.
std::string page_facts(const ServedModel& model);

}  // namespace octavo::serve
