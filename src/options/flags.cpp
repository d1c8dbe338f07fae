#include "options/flags.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "options/toml_file.h"
#include "text/characters.h"

namespace octavo {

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

void Flags::note_given(const Flag& flag, const std::string& source, const std::function<void()>& set) {
  const std::string subject = source.empty() ? "--" + flag.name : fmt::format("{}: {}", source, flag.name);
  for (const std::string& rival : flag.rivals) {
    if (given(rival)) reject("{} cannot be given with --{}; leave one out", subject, rival);
  }
  try {
    if (set) set();
  } catch (const InputError& error) {
    reject("{} {}", subject, error.what());
  }
  given_[flag.name] = source;
}

void Flags::assign(const Flag& flag, const std::vector<std::string>& values, const std::string& source) {
  note_given(flag, source, [&] {
    if (flag.arity != Flag::Arity::many && values.size() != 1) reject("takes one value");
    flag.set(values);
    if (flag.check) flag.check();
  });
  given_values_[flag.name] = values;
}

void Flags::accept(const void* variable) {
  const auto flag = std::ranges::find(flags_, variable, &Flag::variable);
  if (flag == flags_.end()) fail("`octavo {}` has no flag for this option", usage_.command);
  note_given(*flag, "", flag->check);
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

void Flags::read(const FlagValues& values, const std::filesystem::path& config) {
  add_config_flag();
  give(config_, config);
  for (const auto& [name, texts] : values) {
    if (find(name) == nullptr)
      reject("there is no setting {} here; see `octavo {} --help` for the names", name, usage_.command);
    if (given(name)) reject("--{} is given twice; take it out of the flags", name);
  }
  assign_all(values);
}

void Flags::read_defaults(const std::filesystem::path& file) {
  const std::map<std::string, std::string> before = given_;
  std::set<std::string> keys;  // TOML takes amax_history and amax-history for two
  for (TomlEntry& entry : read_toml(file)) {
    entry.key = flag_name(entry.key);
    const std::string source = fmt::format("{}, line {}", file.string(), entry.line);
    const Flag* flag = find(entry.key);
    if (flag == nullptr) {
      reject("{}: `octavo {}` has no flag {}; remove it, or see --help for the names", source, usage_.command,
             entry.key);
    }
    if (!keys.insert(entry.key).second) reject("{}: {} is given twice; remove one", source, entry.key);
    const auto was_given = [&](const std::string& name) { return before.contains(name); };
    if (!was_given(flag->name) && std::ranges::none_of(flag->alternatives, was_given))
      assign(*flag, entry.values, source);
  }
}

void Flags::require(const std::string& name) const {
  if (!given(name)) reject("`octavo {}` needs --{}. For example: {}", usage_.command, name, usage_.example);
}

NamedValues Flags::settings() const {
  NamedValues values;
  for (const Flag& flag : flags_) {
    FlagValue value = flag.get();
    if (flag.is_setting && !std::holds_alternative<std::monostate>(value))
      values.emplace_back(flag.name, std::move(value));
  }
  return values;
}

std::string flag_name(std::string key) {
  std::ranges::replace(key, '_', '-');
  return key;
}

bool names_files(std::string_view flag) {
  return is_one_of(flag, " data valid source target valid-source valid-target chat-template depends ");
}

bool names_models(std::string_view flag) { return is_one_of(flag, " model teacher tokenizer draft "); }

}  // namespace octavo
