// The one file that includes CLI11, which is slow to compile.

#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <numeric>

#include "cli/output.h"
#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"

namespace octavo::cli {
namespace {

/// CLI11 reads `[a,b]` as a list, and `--flag=` as no value. Behind this mark, it leaves a value as it was typed.
constexpr char kLiteral = '\x01';

/// In reverse, as CLI11 wants them.
std::vector<std::string> marked(std::span<const std::string> arguments, std::span<const Flag> flags) {
  std::vector<std::string> words;
  bool expects_value = false;
  for (std::string word : arguments) {
    const auto names = [&](const Flag& flag) { return flag.arity != Flag::Arity::none && word == "--" + flag.name; };
    if (expects_value || !word.starts_with('-')) {
      word.insert(word.begin(), kLiteral);
    } else if (const size_t equals = word.find('='); equals != std::string::npos) {
      word.insert(equals + 1, 1, kLiteral);
    }
    expects_value = std::any_of(flags.begin(), flags.end(), names);
    words.push_back(word);
  }
  return {words.rbegin(), words.rend()};
}

std::string unmarked(std::string text) {
  if (text.starts_with(kLiteral)) text.erase(0, 1);
  return text;
}

std::string help_with_default(const Flag& flag) {
  if (!flag.shows_default) return flag.help;
  const FlagValue value = flag.get();
  std::string shown;
  if (const auto* text = std::get_if<std::string>(&value)) shown = *text;
  if (const auto* whole = std::get_if<int64_t>(&value)) shown = std::to_string(*whole);
  if (const auto* real = std::get_if<double>(&value)) shown = fmt::format("{}", *real);
  return shown.empty() ? flag.help : fmt::format("{} [{}]", flag.help, shown);
}

CLI::Option* declare(CLI::App& app, const Flag& flag) {
  const std::string help = help_with_default(flag);
  if (flag.arity == Flag::Arity::none) return app.add_flag("--" + flag.name, help)->take_last();
  CLI::Option* option = app.add_option("--" + flag.name, help)->type_name(flag.placeholder);
  if (flag.arity == Flag::Arity::one) return option->take_last();
  return option->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args()->take_all();
}

/// The last value of a setting wins, so that a script can put its user's flags after its own. But whoever names two
/// inputs means both to be used.
std::string only_value(const std::string& command, const Flag& flag, const std::vector<std::string>& given) {
  const auto other = std::ranges::find_if(given, [&](const std::string& value) { return value != given.back(); });
  if (other == given.end()) return given.back();
  const bool is_input = names_files(flag.name) || names_models(flag.name) || is_one_of(flag.name, " hyp config ");
  const bool is_shape = flag.name == "model" && is_one_of(command.substr(0, command.find(' ')), " train compare plan ");
  if (is_input && !is_shape) {
    reject("--{} is given twice, as {} and as {}, and `octavo {}` takes only one; leave one out", flag.name, *other,
           given.back(), command);
  }
  // It shows no value, which may be a key.
  warn("--{} is given more than once, and only its last value counts", flag.name);
  return given.back();
}

/// Levenshtein's.
size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t best = std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter == other[at - 1] ? 0 : 1)});
      diagonal = std::exchange(row[at], best);
    }
  }
  return row.back();
}

/// For the flag that is a slip or two away from `name`, if there is one.
std::string suggestion_for(std::string_view name, std::span<const Flag> flags) {
  std::string suggestion;
  size_t least = std::min<size_t>(name.size() / 2, 2) + 1;
  for (const Flag& flag : flags) {
    const size_t distance = edit_distance(name, flag.name);
    if (distance < least) suggestion = distance == 0 ? "" : fmt::format("Did you mean --{}? ", flag.name);
    least = std::min(least, distance);
  }
  return suggestion;
}

/// Nothing if the help was asked for, and has been printed.
std::optional<FlagValues> read_command_line(const Usage& usage, std::span<const Flag> flags,
                                            std::span<const std::string> arguments) {
  CLI::App app(usage.summary, "octavo " + usage.command);
  app.footer("Example:\n  " + usage.example);
  app.get_formatter()->column_width(38);
  app.get_help_ptr()->group("Common");
  std::vector<const CLI::Option*> options;
  for (const Flag& flag : flags) options.push_back(declare(app, flag)->group(flag.section));
  try {
    app.parse(marked(arguments, flags));
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return {};
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    std::erase(message, kLiteral);
    std::string suggestions;
    for (const std::string& word : app.remaining()) {
      if (word.starts_with("--")) suggestions += suggestion_for(word.substr(2, word.find('=') - 2), flags);
    }
    if (suggestions.empty()) suggestions = fmt::format("For example: `{}`. ", usage.example);
    reject("{}. {}See `octavo {} --help`", message, suggestions, usage.command);
  }

  FlagValues values;
  for (size_t i = 0; i < flags.size(); ++i) {
    std::vector<std::string> given = options[i]->results();
    if (given.empty()) continue;
    std::transform(given.begin(), given.end(), given.begin(), unmarked);
    values[flags[i].name] =
        flags[i].arity == Flag::Arity::many ? given : std::vector{only_value(usage.command, flags[i], given)};
  }
  return values;
}

}  // namespace

bool CommandLine::parse(std::span<const std::string> arguments) {
  section("Common");
  toggle("json", json_, "Print the result as JSON, and nothing else, on standard output").is_setting = false;
  toggle("check", only_checks_, "Only check the names and values of the flags").is_setting = false;
  add_config_flag();
  const std::optional<FlagValues> values = read_command_line(usage(), all(), arguments);
  if (values) assign_all(*values);
  return values.has_value() && !only_checks_;
}

}  // namespace octavo::cli
