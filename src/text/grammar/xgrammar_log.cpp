#include "text/grammar/xgrammar_log.h"

#include <string>

#include "core/error.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace {

/// Warnings come from a destructor, which cannot throw.
std::string& first_warning() {
  thread_local std::string warning;
  return warning;
}

}  // namespace

// XGrammar leaves these two to us, under XGRAMMAR_LOG_CUSTOMIZE.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (first_warning().empty()) first_warning() = message.substr(0, message.find(';'));  // less what it does instead
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

namespace octavo {

void run_xgrammar(std::string_view what, const std::function<void()>& work) {
  first_warning().clear();
  try {
    work();
  } catch (const std::runtime_error& error) {
    reject("{} is not valid: {}", what, replace_invalid_utf8(trim(error.what())));
  }
  if (!first_warning().empty()) reject("{} cannot be enforced: {}", what, replace_invalid_utf8(first_warning()));
}

}  // namespace octavo
