#pragma once

#include <functional>
#include <string_view>

namespace octavo {

/// Runs XGrammar on a user's input. Its errors become InputErrors that start with `what`, and so do its warnings, since
/// each says that it has ignored some constraint.
void run_xgrammar(std::string_view what, const std::function<void()>& work);

}  // namespace octavo
