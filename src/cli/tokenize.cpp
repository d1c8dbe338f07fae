#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_flags.h"
#include "io/descriptor.h"

namespace octavo::cli {
namespace {

std::string read_standard_input() {
  std::string text;
  std::vector<char> buffer(size_t{1} << 16);
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), stdin)) text.append(buffer.data(), count);
  if (std::ferror(stdin) != 0) reject_unreadable("standard input", errno);
  return text;
}

}  // namespace

int tokenize_command(Arguments arguments) {
  std::filesystem::path model;
  Flags flags("tokenize", "Print the token ids of the text on standard input.",
              "echo \"It was a dark night\" | octavo tokenize --model runs/books");
  flags.path("model", model, "A tokenizer.json, a model's folder, a run folder or a checkpoint");
  UnusedDevice unused(flags);
  if (!flags.parse(arguments)) return 0;
  flags.require("model");

  const std::vector<int32_t> ids = load_tokenizer(model).encode(read_standard_input());
  if (flags.json()) {
    print_json({{"ids", ids}});
    return 0;
  }
  std::string line;
  for (const int32_t id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  print(line + "\n");
  return 0;
}

}  // namespace octavo::cli
