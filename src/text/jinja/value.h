#pragma once

// Python's values, as far as a template can tell. A mistake with them is an InputError that lacks only its place.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/traced_text.h"

namespace octavo::jinja {

/// The kinds of one group are neighbours: numbers, texts, and those that hold a list of items.
enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  markup,  ///< from `safe`: adding a string to it escapes that string
  list,
  tuple,
  range,
  view,       ///< of a dict's keys, values or items
  generator,  ///< from a filter such as `map`: always true, with no length, and read only once
  dict,
  name_space,
  loop,
  function,
  macro,
};

class Value;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

/// Copies share their contents. Only a namespace, a loop and a generator ever change.
class Value {
 public:
  /// An argument that was not given. It is undefined too.
  Value() = default;
  Value(std::nullptr_t) : kind_(Kind::none) {}
  Value(bool flag) : kind_(Kind::boolean), integer_(flag ? 1 : 0) {}
  Value(int64_t number) : kind_(Kind::integer), integer_(number) {}
  Value(double number) : kind_(Kind::real), real_(number) {}
  Value(TracedText text, Kind kind = Kind::string);
  /// These count as the template's own text. Whatever is made of another value's must come from its traced().
  Value(std::string text) : Value(TracedText(std::move(text))) {}
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Items items, Kind kind = Kind::list);
  /// The keys must differ.
  Value(Entries entries, Kind kind = Kind::dict);
  /// A loop, a function or a macro. `depth` is that of any value inside it.
  Value(Kind kind, std::shared_ptr<void> object, int depth = 0);

  /// What a missing variable or key gives.
  static Value undefined(const Value& name);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_given() const { return kind_ != Kind::undefined || object_ != nullptr; }
  /// Given, and not None.
  bool is_set() const { return is_given() && kind_ != Kind::none; }
  bool is_whole() const { return kind_ == Kind::boolean || kind_ == Kind::integer; }
  bool is_number() const { return is_whole() || kind_ == Kind::real; }
  bool is_text() const { return kind_ == Kind::string || kind_ == Kind::markup; }
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }
  bool is_same(const Value& other) const { return kind_ == other.kind_ && object_ == other.object_; }
  const void* address() const { return object_.get(); }
  int depth() const { return depth_; }

  /// Each refuses a value of another kind.
  int64_t integer() const;
  double real() const;
  const std::string& text() const { return traced().bytes(); }
  const TracedText& traced() const;
  const Items& items() const;
  const Entries& entries() const;

  template <class Object>
  Object& as() const {
    return *static_cast<Object*>(object_.get());
  }

  bool is_true() const;
  /// For a message: "a list", or "the undefined `tools`".
  std::string describe() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  Kind kind_ = Kind::undefined;
  int depth_ = 0;
  union {
    int64_t integer_ = 0;  // NOLINT(readability-identifier-naming): private, like its union
    double real_;          // NOLINT(readability-identifier-naming)
  };
  std::shared_ptr<void> object_;
};

/// A built-in function, or a method with its object.
struct Function {
  std::string name;
  Value self;
};

/// The variable `loop`. Items are fetched only when needed, since the loop's body may change what its condition reads.
struct Loop {
  Items items;
  size_t index = 0;
  std::function<bool()> fetch;  ///< adds an item, unless none is left

  bool has(size_t at) const;
};

inline Value count_of(size_t count) { return static_cast<int64_t>(count); }

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

/// Null where the key is absent.
const Value* find(const Entries& entries, const Value& key);
void put(Entries& entries, const Value& key, Value value);

/// What a loop over the value visits. This uses a generator up.
Items iterate(const Value& value);
size_t length(const Value& value);

}  // namespace octavo::jinja
