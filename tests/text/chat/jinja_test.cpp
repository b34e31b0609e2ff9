#include <gtest/gtest.h>

#include <array>
#include <ctime>

#include "goldens.h"
#include "src/text/jinja/interpreter.h"

namespace takt::jinja {
namespace {

struct Outcome {
  std::string text;
  std::string own_text;  // with # for each byte of the client's
  std::string error;
  int line = 0;
};

Outcome run(std::string_view source, std::string_view variables = "{}", const Limits& limits = {}) {
  try {
    const Node root = parse(source);
    const Budget budget(limits);
    const Text text = render(root, read_json(variables, Origin::kClient).dict());
    std::string own(text.view());
    for (size_t i = 0; i < own.size(); ++i) {
      if (text.origin(i) == Origin::kClient) own[i] = '#';
    }
    return {std::string(text.view()), own};
  } catch (const Error& error) {
    return {.error = error.message, .line = error.line};
  }
}

TEST(Jinja, AgreesWithTransformers) {
  const std::string variables = json_of(read_goldens("variables")[0]);
  const Values cases = read_goldens("language");
  EXPECT_GT(cases.size(), 100);
  for (const Value& expected : cases) {
    SCOPED_TRACE(field(expected, "source").view());
    const Outcome outcome = run(field(expected, "source").view(), variables);
    if (const Value* error = expected.dict().find("error")) {
      EXPECT_NE(outcome.error, "");
      EXPECT_TRUE(error->view().empty() || outcome.error == error->view()) << outcome.error;
    } else {
      EXPECT_EQ(outcome.error, "");
      EXPECT_EQ(outcome.text, field(expected, "text").view());
    }
  }
}

TEST(Jinja, FormatsTheLocalDate) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%d %b %Y", localtime_r(&now, &local));
    return std::string(text.data());
  };
  const std::string before = today();
  const std::string text = run("{{ strftime_now('%d %b %Y') }}").text;
  EXPECT_TRUE(text == before || text == today()) << text;
}

TEST(Jinja, AnErrorGivesItsCauseAndLine) {
  for (const auto& [source, error] : std::initializer_list<std::pair<const char*, const char*>>{
           {"a\n\n{{ x | shout }}", R"(unknown filter "shout")"},
           {"{% if 1 %}\n\n{{ x is loud }}{% endif %}", R"(unknown test "loud")"},
           {"{# a\n #}\n{% include 'x' %}", R"(unknown or misplaced tag "include")"},
           {"{{ 'a\nb' -}}\n{{ user.name }}", R"("user" is undefined)"},
           {"{% macro m() %}\r\n\r\n{{ 'a' + 1 }}{% endmacro %}\n{{ m() }}",
            "expected a string, got int"},
           {"{% for a in b %}\n\nc", R"(expected "endfor", got the end of the template)"},
           {"\n\n{{ 'a\n\n", "the string is never closed"},
           {"\n\n{{ 2 ** 63 }}", "an integer passes 64 bits"},
           {"\n\n{{ range }}", "expected something to print, got function"},
       }) {
    const Outcome outcome = run(source);
    EXPECT_EQ(outcome.error, error);
    EXPECT_EQ(outcome.line, 3) << source;
  }
  EXPECT_EQ(run("\xff").error, "not valid UTF-8");
}

TEST(Jinja, ARaisedMessageIsOneShortLine) {
  EXPECT_EQ(run("{{ raise_exception('a\\nb\\x1b' + 'é' * 5000) }}").error,
            "a b " + repeated("é", 996));
}

TEST(Jinja, TheClientsBytesStayTheClients) {
  for (const auto& [expression, own] : std::initializer_list<std::pair<const char*, const char*>>{
           {"'<' + s + '>' ~ s * 2", "<####>########"},
           {"(' <' + s)|trim", "<###"},
           {"(s + '< ').strip()[::-1]", "<####"},
           {"(s + '<')[1:]", "###<"},
           {"(s + '<')|list|reverse|join('.')", "<.#.#.#.#"},
           {"'+'.join((s + ',x').split(','))", "#+##+x"},
           {"'+'.join((s + 'x').rsplit())", "###+x"},
           {"'+'.join(s.partition(','))", "#+#+##"},
           {"(s + '\nx')|indent(1)", "####\n x"},
           {"s.replace(',', '<')", "#<##"},
           {"'<x>'|replace('x', s)", "<####>"},
           {"(s + 'x')|upper|title|lower", "####x"},
           {"d|tojson", R"({"#": ["######"]})"},
           {"d|tojson(true, separators=(s, s))", R"({"#"####["##########"]})"},
           {"d", "{'#': ['#####']}"},
           {"d|dictsort|first|first", "#"},
           {"d.k[0]|e", "########"},
           {"'<%s>' % s ~ '<{}>'.format(s)", "<####><####>"},
           {"(s + '{}').format('x')", "####x"},
           {"strftime_now(s)", "####"},
           {"{'a,b ': '<'}[s]", "<"},
           {"wrap(s)", "<####>"},
       }) {
    const Outcome outcome =
        run("{% macro wrap(a) %}{% set b %}<{{ a }}>{% endset %}{{ b }}"
            "{% endmacro %}{{ " +
                std::string(expression) + " }}",
            R"({"s": "a,b ", "d": {"k": ["\"\né"]}})");
    EXPECT_EQ(outcome.own_text, own) << expression << outcome.error;
  }
}

TEST(JinjaLimits, StepsCoverLoopsAndTheWorkInsideOneOperation) {
  const std::string twins =
      "{% set n = namespace(v=1) %}{% for i in range(99) %}{% set n.v = [n.v, n.v] %}{% endfor %}";
  const std::string again = "{% set s = 'a' * 30000 %}{% for i in range(2000) %}{% set x = ";
  for (const std::string& source : {
           std::string(
               "{% for i in range(999) %}{% for j in range(999) %}{% endfor %}{% endfor %}"),
           std::string("{% macro m(n) %}{{ n and m(n-1) ~ m(n-1) }}{% endmacro %}{{ m(60) }}"),
           twins + "{{ n.v == n.v }}",
           twins + "{{ n.v }}",
           twins + "{{ n.v|tojson }}",
           again + "'b' in s %}{% endfor %}",
           again + "s|length %}{% endfor %}",
           again + "s == s %}{% endfor %}",
           again + "s.rfind('b') %}{% endfor %}",
           again + "s.isalpha() %}{% endfor %}",
           again + "s + s %}{% endfor %}",
       }) {
    EXPECT_EQ(run(source, "{}", {.steps = 200'000}).error, "over the limit of 200000 steps")
        << source;
  }
}

TEST(JinjaLimits, MemoryCountsWhatIsAlive) {
  const Limits limits{.memory_bytes = 100'000};
  for (const char* source : {
           "{{ 'a' * 9223372036854775807 }}",
           "{{ [1] * 9223372036854775807 }}",
           "{{ [1]|tojson(indent=2 ** 40) }}",
           "{% set n = namespace(s='a') %}{% for i in range(64) %}{% set n.s = n.s + n.s %}"
           "{% endfor %}",
           "{% for i in range(99) %}{% for j in range(99) %}{% set n = namespace(a=1) %}"
           "{% endfor %}{% endfor %}",
       }) {
    EXPECT_EQ(run(source, "{}", limits).error, "over the limit of 100000 bytes of memory");
  }
  EXPECT_EQ(
      run("{% for i in range(500) %}{% set s = 'a' * 5000 %}{% endfor %}", "{}", limits).error, "");
}

TEST(JinjaLimits, Output) {
  EXPECT_EQ(run("{{ 'a' * 100 }}", "{}", {.output_bytes = 100}).error, "");
  EXPECT_EQ(run("{{ 'a' * 100 }}b", "{}", {.output_bytes = 100}).error,
            "over the limit of 100 bytes of output");
}

TEST(JinjaLimits, NestingInTheSource) {
  for (const char* opening :
       {"(", "[", "{1:", "f(", "a[", "not ", "-", "1 if 1 else ", "a is b["}) {
    EXPECT_EQ(run("{{ " + repeated(opening, 20'000) + "1" + repeated(")", 20'000) + " }}").error,
              "nested more than 100 deep");
  }
  EXPECT_EQ(run(repeated("{% if 1 %}", 20'000)).error, "nested more than 100 deep");
  EXPECT_EQ(run("{% set " + repeated("(", 999) + repeated(")", 999) + " %}").error,
            "nested more than 100 deep");
  for (const char* link : {"+1", ".a", "|e", "()", " or 1", " if 1", "[0]"}) {
    EXPECT_EQ(run("{{ a" + repeated(link, 20'000) + " }}").error, "more than 500 operations deep");
  }
  EXPECT_EQ(run("{{ 0" + repeated("+1", 400) + " }}").text, "400");
  EXPECT_EQ(run("{% if 0 %}" + repeated("{% elif 0 %}", 2000) + "{% else %}a{% endif %}").text,
            "a");
  EXPECT_EQ(run(std::string(kMaxSourceBytes + 1, 'a')).error, "larger than 1 MiB");
}

TEST(JinjaLimits, NestingAtRunTime) {
  const std::string too_deep = "over the limit of 2000 levels of recursion";
  EXPECT_EQ(run("{% macro m(a=m()) %}{% endmacro %}{{ m() }}").error, too_deep);
  EXPECT_EQ(run("{{ 'a'|map(*['map'] * 2100) }}").error, too_deep);
  for (const char* wrapped : {"[n.v]", "{1: n.v}", "[n.v].count", "[n.v]|select"}) {
    EXPECT_EQ(run("{% set n = namespace(v=1) %}{% for i in range(999) %}{% set n.v = " +
                  std::string(wrapped) + " %}{% endfor %}")
                  .error,
              "a value is nested more than 256 deep");
  }
  // A chain of namespaces has no limit, so freeing it must not recurse.
  EXPECT_EQ(run("{% set n = namespace() %}{% for i in range(100000) %}"
                "{% set n.v = namespace(v=n.v) %}{% endfor %}")
                .error,
            "");
}

TEST(JinjaLimits, AMacroCanWalkTheDeepestJson) {
  const char* walk =
      "{% macro walk(v) %}{% if v is iterable %}{% for item in v %}{{ '[' + walk(item)|trim + ']' "
      "}}"
      "{% endfor %}{% endif %}{% endmacro %}{{ walk(deep) }}";
  const auto nested = [](int depth) { return repeated("[", depth) + repeated("]", depth); };
  EXPECT_EQ(run(walk, "{\"deep\": " + nested(127) + "}").text, nested(126));
  EXPECT_EQ(run(walk, "{\"deep\": " + nested(128) + "}").error, "nested more than 128 deep");
}

}  // namespace
}  // namespace takt::jinja
