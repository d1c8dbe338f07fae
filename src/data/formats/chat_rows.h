#pragma once

#include "data/formats/fields.h"
#include "data/rows.h"

namespace octavo {

/// Of the shape `messages`.
ChatRow read_messages(const RowFields& fields);

/// Of the shape `completion`: a CompletionRow, or a ChatRow if either side is a list of messages or the row has a
/// `system`.
AnsweredRow read_completion(const RowFields& fields);

/// Of the shape `preference`, where it is no translation. Without a prompt, both answers are whole chats.
PreferenceRow read_preference(const RowFields& fields);

/// Of the shape `prompt`. A chat's last message is its reference, if it is the assistant's.
PromptRow read_prompt(const RowFields& fields, Value& record);

/// A prompt's right answers, from the first of the fields that may hold them.
std::vector<std::string> find_references(const RowFields& fields, Value& record);

/// For a reward: a JSON object of the record's fields, less binary ones and those `left_out`.
std::string pass_on(const Value& record, std::span<Value* const> left_out = {});

/// Null if it has none of that name, in any letter case.
Value* find_field(Value& object, std::string_view name);

/// Parses a field in place if it is text that starts with `bracket`, since a table has no other way to hold JSON.
void unpack_json(Value& field, char bracket);

}  // namespace octavo
