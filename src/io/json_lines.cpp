#include "io/json_lines.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>

#include "core/error.h"
#include "io/json.h"

namespace octavo {

int64_t read_log(const std::filesystem::path& file, const std::function<bool(const nlohmann::json&)>& take) {
  if (!std::filesystem::exists(file)) return 0;
  std::ifstream in(file, std::ios::binary);
  if (!in || std::filesystem::is_directory(file))
    reject("cannot read {}; check that it is a file, and its permissions", file.string());
  int64_t read = 0;
  int64_t kept = 0;
  for (std::string line; std::getline(in, line) && !in.eof();) {  // a last line with no end is half written
    read += std::ssize(line) + 1;
    nlohmann::json entry;
    try {
      entry = parse_json(line, "");
    } catch (const InputError&) {
      continue;
    }
    if (!entry.is_object() || !entry.contains("step") || !entry["step"].is_number_integer()) continue;
    if (!take(entry)) break;
    kept = read;
  }
  return kept;
}

std::filesystem::path cut_log(const std::filesystem::path& file, int64_t last_step) {
  const int64_t end = read_log(file, [&](const nlohmann::json& entry) { return entry["step"] <= last_step; });
  if (std::filesystem::exists(file)) std::filesystem::resize_file(file, end);
  return file;
}

double with_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

double number_of(const nlohmann::json& value) { return value.is_number() ? value.get<double>() : NAN; }

double number_in(const nlohmann::json& object, const char* key) {
  return object.contains(key) ? number_of(object[key]) : NAN;
}

}  // namespace octavo
