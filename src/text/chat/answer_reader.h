#pragma once

// Divides what the assistant writes into reasoning, content and tool calls.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_slices.h"
#include "text/chat/tagged_arguments.h"

namespace octavo {

constexpr size_t kLongestToolName = 128;

/// Letters, digits, `_`, `-` and `.`, of which a name can be told from the markup around it.
bool is_tool_name(std::string_view name);

/// The markup around a model's tool calls, in which white space does not count. A call is either one JSON object with
/// its name and its arguments, or a bare name and then a JSON object of arguments or their tags.
struct CallSyntax {
  std::string opening;    ///< before the first call. With no letter in it, calls can only start the answer
  std::string separator;  ///< from the end of one call to the start of the next
  std::string closing;
  std::string arguments_key;  ///< in the call's object; empty if the name is bare
  std::string after_name;     ///< of a bare name: up to the arguments, or to an id
  std::string after_id;       ///< empty if no id follows a bare name
  std::string after_tags;     ///< where the arguments are tags: the first tag of the closing and of the separator
};

struct ReasoningTags {
  std::string opening;  ///< empty if the model does not reason
  std::string closing;
};

/// After this text, a grammar makes sure that a call of the tool is valid.
struct CallTrigger {
  std::string text;
  std::string name;
};

/// What one answer may hold.
struct AnswerSyntax {
  enum class Start : uint8_t { answer, reasoning, content };

  ReasoningTags reasoning;
  CallSyntax calls;
  std::vector<std::string> tools;  ///< that may be called; with none, calls stay content
  bool ends_at_call = false;
  Start start = Start::answer;         ///< what the prompt has left open
  std::string begun;                   ///< the start of a call, with which the prompt ends
  std::vector<int32_t> markup_tokens;  ///< the special tokens in the markup, whose text the reader needs
  std::vector<CallTrigger> triggers;
  std::map<std::string, std::string> strict_schemas;   ///< by the tool's name; a trigger vouches for these too
  bool streams_calls = false;                          ///< those that follow one
  std::map<std::string, TaggedParameters> parameters;  ///< of each tool, where the arguments are tags
};

struct AnswerPart {
  enum class Kind : uint8_t {
    reasoning,
    content,
    call,
    arguments,  ///< a piece of those of a call with this name and id, which follows whole unless the answer is cut
                ///< short
  };

  Kind kind = Kind::content;
  std::string text;  ///< of a call: its arguments, a valid JSON object
  std::string name;
  std::string id;
};

/// The parts, joined, do not depend on how the text is cut. Unless a grammar vouches for it, a call is held back
/// until it is whole, since only then is it known not to be garbled. One that is, or that names no tool, comes as
/// content.
class AnswerReader {
 public:
  /// By default, all is content.
  explicit AnswerReader(AnswerSyntax syntax = {});

  /// Takes whole characters, and returns what can no longer change.
  std::vector<AnswerPart> add(std::string_view text, bool is_last);

  const AnswerSyntax& syntax() const { return syntax_; }
  /// From the next call on.
  void stop_streaming_calls() { syntax_.streams_calls = false; }
  bool is_reasoning() const { return phase_ == Phase::reasoning; }
  /// It has the one call that was allowed.
  bool is_done() const { return phase_ == Phase::done; }

 private:
  enum class Phase : uint8_t { start, reasoning, content, call_head, call_body, call_tags, after_call, done };

  // Each returns whether it entered another phase, and so may go on without more text.
  bool read_start();
  bool read_reasoning();
  bool read_content();
  bool read_call_head();
  bool read_call_body();
  bool read_call_tags();
  bool read_after_call();
  bool begin_call(size_t markup, size_t earlier_closing);
  bool give_up_call(size_t length);
  bool end_call(AnswerPart call);
  /// Call it with the brace that `call_.end` has just passed, which may open the arguments.
  void look_for_trigger();
  void scan_call_body();
  std::optional<AnswerPart> unvouched_call() const;

  std::string_view unread() const { return std::string_view(held_).substr(read_); }
  /// Moves the first unread bytes to the parts.
  void release(AnswerPart::Kind kind, size_t length);
  void append(AnswerPart::Kind kind, std::string_view text);

  AnswerSyntax syntax_;
  Phase phase_ = Phase::start;
  std::string held_;
  size_t read_ = 0;
  std::string blank_;  ///< white space, which is dropped if only markup follows
  bool skips_blank_ = false;
  bool has_content_ = false;
  bool is_last_ = false;
  std::vector<AnswerPart> parts_;

  /// Of the call that is being read, with places in unread().
  struct OpenCall {
    size_t earlier_closing = 0;  ///< the part of a separator that belongs to the call before
    size_t begin = 0;            ///< of the name, and then of the JSON
    size_t end = 0;              ///< of what `nesting` has taken
    std::string name;
    JsonNesting nesting;
    bool has_looked = false;   ///< for a trigger
    size_t arguments = 0;      ///< where they begin, if they follow one
    size_t arguments_end = 0;  ///< once they are whole
    size_t streamed = 0;       ///< the end of what has been sent of them; 0 if they do not stream
    std::string id;
    size_t searched = 0;               ///< of tags: how far the one that `end` opens has been searched for its closing
    std::vector<std::string> members;  ///< likewise: the JSON of those before `end`
    std::map<std::string, size_t> places;  ///< among those, by key
  };
  OpenCall call_;
};

}  // namespace octavo
