#include "translate/formats/markup.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::content {
namespace {

constexpr std::string_view kBlanks = " \t\r\n\f";

/// Removes and returns all before the first of these bytes.
std::string_view take_before(std::string_view& text, std::string_view bytes) {
  const std::string_view taken = text.substr(0, text.find_first_of(bytes));
  text.remove_prefix(taken.size());
  return taken;
}

void skip_all(std::string_view& text, std::string_view bytes) {
  text.remove_prefix(std::min(text.find_first_not_of(bytes), text.size()));
}

}  // namespace

std::string_view Markup::Node::full_name() const {
  std::string_view tag = start_tag();
  if (kind() != Kind::element || tag.empty()) return {};
  tag.remove_prefix(1);
  return take_before(tag, " \t\r\n\f/>");
}

std::string_view Markup::Node::name() const { return full_name().substr(full_name().find(':') + 1); }

std::optional<std::string_view> Markup::Node::attribute(std::string_view name) const {
  if (full_name().empty()) return {};
  std::string_view rest = start_tag().substr(1 + full_name().size());
  rest.remove_suffix(1);
  for (skip_all(rest, " \t\r\n\f/="); !rest.empty(); skip_all(rest, " \t\r\n\f/=")) {
    const std::string_view own = take_before(rest, " \t\r\n\f/=");
    skip_all(rest, kBlanks);
    std::string_view value = rest.substr(0, 0);
    if (rest.starts_with('=')) {
      rest.remove_prefix(1);
      skip_all(rest, kBlanks);
      const std::string_view quote = rest.substr(0, rest.starts_with('"') || rest.starts_with('\'') ? 1 : 0);
      rest.remove_prefix(quote.size());
      value = take_before(rest, quote.empty() ? kBlanks : quote);
      rest.remove_prefix(std::min(quote.size(), rest.size()));
    }
    if (own == name || lower_case(std::string(own)) == name) return value;
  }
  return {};
}

std::string Markup::Node::text() const {
  std::string result;
  for (uint32_t index = index_; index < place().next; ++index) {
    const Node node(*markup_, index);
    if (node.kind() == Kind::text) result += decode_entities(node.all());
    if (node.kind() == Kind::cdata) result += node.inner();
  }
  return result;
}

std::vector<Markup::Node> Markup::Node::children() const {
  std::vector<Node> all;
  for (uint32_t index = index_ + 1; index < place().next; index = markup_->places_[index].next)
    all.emplace_back(*markup_, index);
  return all;
}

std::optional<Markup::Node> Markup::Node::child(std::string_view name) const {
  const std::vector<Node> all = children();
  const auto found = std::ranges::find(all, name, &Node::name);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

Markup::Markup(std::string_view text) : text_(text) {
  if (text.size() > INT32_MAX) reject("the markup is over {}; divide it", format_bytes(INT32_MAX));
  open(0, 0);
}

void Markup::add(Place place) {
  if (places_.size() == kMostNodes)
    refuse(place.begin, fmt::format("there are over {} tags and texts; divide it", format_count(kMostNodes)));
  place.next = static_cast<uint32_t>(places_.size() + 1);
  places_.push_back(place);
}

void Markup::add_text_up_to(size_t end) {
  const auto first = static_cast<uint32_t>(done_);
  const auto last = static_cast<uint32_t>(end);
  if (last > first) add({Kind::text, first, first, last, last});
}

void Markup::add_leaf(Kind kind, size_t begin, size_t end) {
  add_text_up_to(begin);
  const auto first = static_cast<uint32_t>(begin);
  const auto last = static_cast<uint32_t>(done_ = end);
  constexpr uint32_t kCdataStart = 9;  // <![CDATA[
  add(kind == Kind::cdata ? Place{kind, first, first + kCdataStart, last - 3, last}
                          : Place{kind, first, last, last, last});
}

void Markup::open(size_t begin, size_t end) {
  if (open_.size() > kDeepest)
    refuse(begin, fmt::format("the tags are nested more than {} deep; flatten them", kDeepest));
  add_leaf(Kind::element, begin, end);
  open_.push_back(static_cast<uint32_t>(places_.size() - 1));
}

void Markup::close(size_t begin, size_t end) {
  add_text_up_to(begin);
  Place& place = places_[open_.back()];
  open_.pop_back();
  place.inner_end = static_cast<uint32_t>(begin);
  place.end = static_cast<uint32_t>(done_ = end);
  place.next = static_cast<uint32_t>(places_.size());
}

void Markup::refuse(size_t offset, std::string_view cause) const {
  const std::string_view before = text_.substr(0, offset);
  const auto column = std::ranges::count_if(before.substr(before.rfind('\n') + 1), std::not_fn(is_continuation_byte));
  reject("line {}, column {}: {}", std::ranges::count(before, '\n') + 1, column + 1, cause);
}

}  // namespace octavo::content
