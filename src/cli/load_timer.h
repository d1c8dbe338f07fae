#pragma once

namespace octavo::cli {

/// The libraries have loaded. Call it first in main().
void stop_load_timer();

}  // namespace octavo::cli
