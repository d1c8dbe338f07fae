#pragma once

// The parameters of a request. What is wrong with one is an HttpError that names it.

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace octavo::serve {

/// A value within a Body, which must outlive it.
class Field {
 public:
  Field(const nlohmann::json& value, std::string name) : value_(&value), name_(std::move(name)) {}

  bool is_text() const;
  bool is_list() const;
  /// Whether it is a list that starts with a number.
  bool is_ids() const;

  const std::string& text() const;
  bool flag() const;
  double real() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  /// Any whole number of 64 bits, signed or not.
  uint64_t bits() const;
  std::vector<int32_t> ids() const;
  /// A list's items. Anything else stands for a list of itself.
  std::vector<Field> items(size_t most) const;
  /// The same, but anything else is refused.
  std::vector<Field> list(size_t most) const;
  /// A string's text, and the JSON of anything else. A form cannot tell the two apart.
  std::string word() const;
  /// An object's keys and strings.
  std::vector<std::pair<std::string, std::string>> texts_by_key() const;
  /// An object's keys and values.
  std::vector<std::pair<std::string, Field>> members(size_t most) const;
  /// The JSON of an object.
  std::string object_json() const;
  /// The JSON of anything, with no character that could end a line.
  std::string ascii_json() const;

  /// `why` follows the name.
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  friend class Fields;

  const nlohmann::json* value_;
  std::string name_;  ///< such as messages[2].role; empty for the body itself
};

/// Reads an object, and remembers what has been read. Null counts as absent.
class Fields {
 public:
  explicit Fields(Field object);

  std::optional<Field> take(std::string_view key);
  Field require(std::string_view key);
  bool flag(std::string_view key);

  /// These change no output.
  void ignore(std::initializer_list<std::string_view> keys);
  /// It is not implemented, so it may only have one of these values, as `word` gives them.
  void only_neutral(std::string_view key, std::initializer_list<std::string_view> neutral = {});
  /// Of all that none of the above has named.
  void refuse_rest() const;

 private:
  std::string name_of(std::string_view key) const;

  Field object_;
  std::vector<std::string_view> known_;
};

class Body {
 public:
  /// With no parameters.
  Body();
  explicit Body(std::string_view json);
  ~Body();

  /// As in a query or a URL-encoded body. The values of a repeated key become a list.
  void add_form(std::string_view form);
  void add(const std::string& key, std::string value);

  Field root(std::string name) const;
  Fields fields() const;

 private:
  std::unique_ptr<nlohmann::json> root_;
};

}  // namespace octavo::serve
