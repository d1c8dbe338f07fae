#pragma once

// Which names mean a model on the Hugging Face hub, and which of its files Octavo needs.

#include <cstdint>
#include <filesystem>

namespace octavo {

/// Whether `name` has the form of a hub name, and is neither a local path nor a preset. It does not ask the hub.
bool names_hub_model(const std::filesystem::path& name);

/// What a command does with a model's own tokenizer. One that would stop it is refused before any weights are
/// downloaded.
enum class TokenizerUse : uint8_t { needed, if_any, none };

/// Returns the model's folder in the cache. A name is resolved once in a process, so it keeps to one commit.
std::filesystem::path fetch_hub_model(const std::filesystem::path& name, TokenizerUse use);

/// The same for the tokenizer's files alone.
std::filesystem::path fetch_hub_tokenizer(const std::filesystem::path& name);

/// The same for its config alone.
std::filesystem::path fetch_hub_config(const std::filesystem::path& name);

/// `cause` says why the hub does not have it either, if the hub was asked.
[[noreturn]] void refuse_unknown_model(const std::filesystem::path& name, std::string_view cause = {});

}  // namespace octavo
