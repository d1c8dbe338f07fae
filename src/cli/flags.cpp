#include "cli/flags.h"

#include <algorithm>
#include <set>

#include "cli/command_line.h"
#include "cli/toml_file.h"
#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"

namespace octavo::cli {

Flags::Flags(std::string command, std::string summary, std::string example)
    : command_(std::move(command)), summary_(std::move(summary)), example_(std::move(example)) {}

Flag& Flags::add(Flag flag) {
  flag.section = section_;
  return flags_.emplace_back(std::move(flag));
}

Flag* Flags::find(const std::string& name) {
  const auto found = std::find_if(flags_.begin(), flags_.end(), [&](const Flag& flag) { return flag.name == name; });
  return found == flags_.end() ? nullptr : &*found;
}

void Flags::remove(std::initializer_list<std::string_view> names) {
  std::erase_if(flags_, [&](const Flag& flag) { return std::ranges::find(names, flag.name) != names.end(); });
}

void Flags::alternatives(const std::string& first, const std::string& second) {
  find(first)->alternatives.push_back(second);
  find(second)->alternatives.push_back(first);
}

void Flags::rivals(const std::string& first, const std::string& second) {
  alternatives(first, second);
  find(first)->rivals.push_back(second);
  find(second)->rivals.push_back(first);
}

void Flags::assign(const Flag& flag, const std::vector<std::string>& values, const std::string& source) {
  const std::string subject = source.empty() ? "--" + flag.name : fmt::format("{}: {}", source, flag.name);
  for (const std::string& rival : flag.rivals) {
    if (given(rival)) reject("{} cannot be given with --{}; leave one out", subject, rival);
  }
  if (flag.arity != Flag::Arity::many && values.size() != 1) reject("{} takes one value", subject);
  try {
    flag.set(values);
  } catch (const InputError& error) {
    reject("{} {}", subject, error.what());
  }
  given_[flag.name] = source;
  given_values_[flag.name] = values;
}

void Flags::add_config_flag() {
  path("config", config_, "Take flags from a TOML file; the command line wins").is_setting = false;
}

void Flags::assign_all(const FlagValues& values) {
  for (const Flag& flag : flags_) {
    if (const auto found = values.find(flag.name); found != values.end()) assign(flag, found->second, "");
  }
  flags_.pop_back();  // a file cannot name another
  if (!config_.empty()) read_defaults(config_);
  for (const Flag& flag : flags_) {
    if (flag.needed.empty() || !given(flag.name) || given(flag.needed)) continue;
    warn("--{} does nothing without --{}", flag.name, flag.needed);
  }
}

bool Flags::parse(std::span<const std::string> arguments) {
  section("Common");
  toggle("json", json_, "Print the result as JSON, and nothing else, on standard output").is_setting = false;
  toggle("check", only_checks_, "Only check the names and values of the flags").is_setting = false;
  add_config_flag();
  const std::optional<FlagValues> values = read_command_line({command_, summary_, example_}, flags_, arguments);
  if (values) assign_all(*values);
  return values.has_value() && !only_checks_;
}

void Flags::read(const FlagValues& values) {
  add_config_flag();
  for (const auto& [name, given] : values) {
    if (find(name) == nullptr)
      reject("there is no setting {} here; see `octavo {} --help` for the names", name, command_);
  }
  assign_all(values);
}

void Flags::read_defaults(const std::filesystem::path& file) {
  const std::map<std::string, std::string> before = given_;
  std::set<std::string> keys;  // TOML takes amax_history and amax-history for two
  for (TomlEntry& entry : read_toml(file)) {
    std::replace(entry.key.begin(), entry.key.end(), '_', '-');
    const std::string source = fmt::format("{}, line {}", file.string(), entry.line);
    const Flag* flag = find(entry.key);
    if (flag == nullptr) {
      reject("{}: `octavo {}` has no flag {}; remove it, or see --help for the names", source, command_, entry.key);
    }
    if (!keys.insert(entry.key).second) reject("{}: {} is given twice; remove one", source, entry.key);
    const auto was_given = [&](const std::string& name) { return before.contains(name); };
    if (!was_given(flag->name) && std::ranges::none_of(flag->alternatives, was_given))
      assign(*flag, entry.values, source);
  }
}

void Flags::require(const std::string& name) const {
  if (!given(name)) reject("`octavo {}` needs --{}. For example: {}", command_, name, example_);
}

std::vector<std::pair<std::string, Value>> Flags::settings() const {
  std::vector<std::pair<std::string, Value>> values;
  for (const Flag& flag : flags_) {
    Value value = flag.get();
    if (flag.is_setting && !std::holds_alternative<std::monostate>(value))
      values.emplace_back(flag.name, std::move(value));
  }
  return values;
}

bool names_files(std::string_view flag) {
  return is_one_of(flag, " data valid source target valid-source valid-target chat-template depends ");
}

bool names_models(std::string_view flag) { return is_one_of(flag, " model teacher tokenizer draft "); }

}  // namespace octavo::cli
