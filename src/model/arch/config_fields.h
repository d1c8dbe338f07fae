#pragma once

#include <nlohmann/json_fwd.hpp>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace octavo {

/// Typed fields of a JSON object in a model's folder. Errors name the file and the key. Null counts as absent.
class ConfigFields {
 public:
  /// Keeps a reference to `object`.
  ConfigFields(const nlohmann::json& object, std::string source);

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  /// Present, and neither false nor empty.
  bool is_set(const std::string& key) const;
  std::vector<std::string> keys() const;
  /// From 1 to `largest`. Without a fallback the key is required.
  int64_t size(const std::string& key, int64_t largest, std::optional<int64_t> fallback = {}) const;
  /// A list of `count` such.
  std::vector<int64_t> sizes(const std::string& key, size_t count, int64_t largest) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  std::vector<double> positives(const std::string& key, size_t count) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  /// One id, a list of them, or none.
  std::vector<int32_t> ids(const std::string& key) const;
  ConfigFields object(const std::string& key) const;
  const nlohmann::json& content() const { return object_; }
  /// Of an object that was put together from this one's. Keeps a reference to it.
  ConfigFields derived(const nlohmann::json& object, const std::string& name) const;

  /// Refuses a value that would change the arithmetic, and is not implemented.
  void expect_one_of(const std::string& key, std::initializer_list<std::string_view> supported) const;
  void expect(const std::string& key, bool supported) const;
  void expect_unset(const std::string& key) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;

 private:
  const nlohmann::json& required(const std::string& key) const;

  const nlohmann::json& object_;
  std::string source_;
};

}  // namespace octavo
