#pragma once

// Options as typed variables with their checks. The command line, TOML files and the C++ API all set them through here.

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace octavo {

/// A flag's value. `monostate` means that it has none.
using FlagValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<std::string>, std::vector<double>>;

using NamedValues = std::vector<std::pair<std::string, FlagValue>>;

/// By name, as they would stand on a command line.
using FlagValues = std::map<std::string, std::vector<std::string>>;

struct Flag {
  enum class Arity : uint8_t { none, one, many };

  std::string name;  ///< without dashes
  std::string help;
  std::string placeholder;
  Arity arity = Arity::one;
  /// Stores the values in the flag's variable. Throws an InputError that says what they must be.
  std::function<void(const std::vector<std::string>&)> set;
  std::function<FlagValue()> get;
  /// Throws the same error if the variable's value is not allowed.
  std::function<void()> check;
  const void* variable = nullptr;
  std::string section;
  std::vector<std::string> rivals;        ///< flags that cannot be given with this one
  std::vector<std::string> alternatives;  ///< flags that a file cannot add once this one is given, and the reverse
  std::string needed;                     ///< a flag without which this one does nothing
  bool is_setting = true;                 ///< or else it concerns only this call, and run.toml leaves it out
  bool shows_default = true;              ///< or else the command chooses a value, and the help says how
};

template <class Number>
struct FlagRange {
  Number lowest;
  Number highest;

  bool holds(Number value) const { return value >= lowest && value <= highest; }
};

struct Usage {
  std::string command;
  std::string summary;
  std::string example;
};

/// The flags of one command, bound to variables. They come from its caller, and then from a TOML file.
class Flags {
 public:
  explicit Flags(Usage usage) : usage_(std::move(usage)) {}

  /// Of the help, for the flags that follow.
  void section(std::string title) { section_ = std::move(title); }

  Flag& toggle(std::string name, bool& target, std::string help);
  Flag& integer(std::string name, int64_t& target, FlagRange<int64_t> range, std::string help);
  Flag& integer(std::string name, std::optional<int64_t>& target, FlagRange<int64_t> range, std::string help);
  Flag& integer(std::string name, std::optional<double>& target, FlagRange<double> range, std::string help);
  Flag& real(std::string name, double& target, FlagRange<double> range, std::string help);
  Flag& real(std::string name, std::optional<double>& target, FlagRange<double> range, std::string help);
  Flag& reals(std::string name, std::vector<double>& target, FlagRange<double> range, std::string help);
  Flag& text(std::string name, std::string& target, std::string help);
  Flag& texts(std::string name, std::vector<std::string>& target, std::string help);
  Flag& path(std::string name, std::filesystem::path& target, std::string help);
  Flag& paths(std::string name, std::vector<std::filesystem::path>& target, std::string help);

  template <class Choice>
  Flag& choice(std::string name, Choice& target, const std::vector<std::pair<std::string, Choice>>& choices,
               std::string help) {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& entry : choices) words.push_back(entry.first);
    const auto chosen = [&target, choices] {
      size_t index = 0;
      while (index < choices.size() && choices[index].second != target) ++index;
      return index;
    };
    return one_of(
        std::move(name), &target, words, [&target, choices](size_t index) { target = choices[index].second; }, chosen,
        std::move(help));
  }

  /// Either on the command line overrides both in a file.
  void alternatives(const std::string& first, const std::string& second);
  /// The same, and at most one of the two may be given.
  void rivals(const std::string& first, const std::string& second);
  /// Giving the first without the second brings a warning.
  void needs(const std::string& first, const std::string& second) { find(first)->needed = second; }

  /// Sets a flag's variable and checks it, unless the value is empty. Comes before `read`.
  template <class Variable, class Given>
  void give(Variable& variable, const Given& value) {
    if (value == Given()) return;
    if constexpr (!std::is_assignable_v<Variable&, Given>) {
      variable = *value;
    } else {
      variable = value;
    }
    accept(&variable);
  }
  /// Takes values as text, and then the flags that are not given yet from the TOML file `config`.
  void read(const FlagValues& values, const std::filesystem::path& config = {});
  /// Takes from a TOML file the flags that have not been given yet.
  void read_defaults(const std::filesystem::path& file);

  /// Replaces its help.
  void explain(const std::string& name, std::string help) { find(name)->help = std::move(help); }
  /// The same, for a flag whose default the command chooses later.
  void explain_choice(const std::string& name, std::string help) {
    explain(name, std::move(help));
    find(name)->shows_default = false;
  }
  /// For a command that has no use for some of a shared set.
  void remove(std::initializer_list<std::string_view> names);
  /// Of `settings`.
  void leave_out(const std::string& name) { find(name)->is_setting = false; }

  bool given(const std::string& name) const { return given_.contains(name); }
  /// By the caller, and not by a file.
  bool typed(const std::string& name) const { return given(name) && given_.at(name).empty(); }
  void require(const std::string& name) const;
  /// Of those that were given as text, wherever that was.
  const FlagValues& given_values() const { return given_values_; }

  /// The values that the settings have now, in the order of their flags.
  NamedValues settings() const;

 protected:
  const Usage& usage() const { return usage_; }
  std::span<const Flag> all() const { return flags_; }
  void add_config_flag();
  void assign_all(const FlagValues& values);

 private:
  Flag& add(Flag flag);
  Flag& one_of(std::string name, const void* variable, const std::vector<std::string>& words,
               std::function<void(size_t)> choose, std::function<size_t()> chosen, std::string help);
  Flag* find(const std::string& name);
  void assign(const Flag& flag, const std::vector<std::string>& values, const std::string& source);
  void accept(const void* variable);
  void note_given(const Flag& flag, const std::string& source, const std::function<void()>& set);

  Usage usage_;
  std::string section_ = "Options";
  std::vector<Flag> flags_;
  std::map<std::string, std::string> given_;  ///< with the file that each came from, or nothing
  FlagValues given_values_;
  std::filesystem::path config_;
};

/// "top-k" for top_k.
std::string flag_name(std::string key);

bool names_files(std::string_view flag);
/// Such a value may be a preset or a hub name too.
bool names_models(std::string_view flag);

}  // namespace octavo
