#include <string>
#include <utility>
#include <vector>

#include "io/helpers.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"

namespace octavo::testing {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::string render(const std::string& source) {
  return jinja::Template(source, "t.jinja")
      .render({}, {.text_bytes = 1 << 16, .iterations = 5000, .work = 1 << 23})
      .text.bytes();
}

std::string times(int count, const std::string& part) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

/// Sets `n.a` to `start`, and then to `next` again and again.
std::string grow(const std::string& start, const std::string& next, int count) {
  return fmt::format("{{% set n = namespace(a={}) %}}{{% for i in range({}) %}}{{% set n.a = {} %}}{{% endfor %}}",
                     start, count, next);
}

TEST(Jinja, RefusesByNameAndLineWhatItLacks) {
  const Cases cases = {
      {"{% include 'a' %}", "the tag `include` is not supported"},
      {"{{ 'a' | wordwrap }}", "the filter `wordwrap`"},
      {"{{ 'a' is filter }}", "the test `filter`"},
      {"{{ 'a'.zfill(3) }}", "the method `zfill`"},
      {"{{ lipsum() }}", "the function `lipsum`"},
      {"{{ 1.5 | round(method='ceil') }}", "the argument `method`"},
      {"{% for a in [] recursive %}{% endfor %}", "`recursive`"},
      {"{{ '%5d' % 1 }}", "the format `%5d`"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {"{{ '\\ud800' }}", "gives no character"},
      {"caf\xe9", "UTF-8"},
      {"{{ raise_exception('No tide') }}", "refuses this chat: No tide"},
      {"{{ tools.name }}", "the undefined `tools`"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { render("a\r\n{# \n #}" + one.first); }, rejects("t.jinja, line 3: ", one.second));
  }
}

TEST(Jinja, EndsAHostileTemplateAtALimit) {
  const Cases cases = {
      {std::string(jinja::kMaxSourceBytes + 1, 'a'), "1048576 bytes"},
      {"{{" + times(5000, "(") + "}}", "200 levels"},
      {"{{" + times(5000, " not") + " a }}", "200 levels"},
      {"{{ " + times(5000, "-") + "a }}", "200 levels"},
      {"{{ a" + times(5000, ".a") + "}}", "200 levels"},
      {"{{ a" + times(5000, " or a") + "}}", "200 levels"},
      {"{% set " + times(5000, "(") + "%}", "200 levels"},
      {times(5000, "{% if a %}"), "200 levels"},
      {"{{ 'a' | map(" + times(5000, "'map', ") + ") }}", "the limit of"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 levels"},
      {"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}", "steps"},
      {"{% for a in range(99) %}{% for b in range(99) %}{% endfor %}{% endfor %}", "5000 times"},
      {"{{ 'a' * 9999999999 }}", "65536 bytes"},
      {"{{ [1] * 9999999999 }}", "steps"},
      {"{{ [1] | tojson(indent=9999999999) }}", "65536 bytes"},
      {"{% for a in range(99) %}{{ 'a' * 999 }}{% endfor %}", "65536 bytes"},
      {grow("'a'", "n.a + n.a", 99), "65536 bytes"},
      {grow("[]", "[n.a]", 999), "200 levels"},
      {grow("[]", "[n.a, n.a]", 99) + "{{ n.a == n.a }}", "steps"},
      {grow("[]", "[n.a, n.a]", 99) + "{{ n.a }}", "the limit of"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { render(one.first); }, rejects("t.jinja, line 1: ", one.second)) << one.first.substr(0, 80);
  }
  EXPECT_THAT([] { jinja::from_json(times(5000, "[")); }, rejects("200 levels"));
}

TEST(Jinja, ValuesMayOutliveTheirBlocks) {
  EXPECT_EQ(render(grow("0", "n", 1) + "{{ n.a.a.a == n }}"), "True");
  EXPECT_EQ(render(grow("0", "namespace(a=n.a)", 150) + "a"), "a");
  EXPECT_EQ(render(grow("0", "loop", 3) + "{{ n.a.nextitem }}{{ n.a.previtem }}"), "");
  const std::string escaped =
      "{% set n = namespace() %}{% for i in [1] %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% endfor %}";
  EXPECT_THAT([&] { render(escaped + "{{ n.f() }}"); }, rejects("after the block that defined it"));
}

}  // namespace
}  // namespace octavo::testing
