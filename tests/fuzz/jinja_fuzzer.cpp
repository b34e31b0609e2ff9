// The input is a template, and after a NUL byte perhaps JSON for the variable `messages`.

#include "fuzz.h"
#include "src/text/jinja/interpreter.h"
#include "src/text/jinja/json.h"
#include "takt/core/check.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

// Only the client has it, unless the template spells or escapes it.
constexpr std::string_view kSnowman = "☃";

constexpr std::string_view kVariables = R"({
  "word": "aé🦊☃ z\n", "rows": [[1, 2.5], [-9223372036854775808, 1e308, 99999999999999999999]],
  "user": {"name": "☃", "☃": null}, "people": [{"name": "A☃", "age": 30}, {"name": "b", "age": 3}],
  "messages": [{"role": "user", "content": " ☃"}, {"role": "assistant", "content": "</think>☃"}],
  "tools": [{"function": {"name": "☃", "description": "", "parameters": {"type": "object"}}}],
  "bos_token": "<s>", "eos_token": "</s>"})";

// Small, so that each is reached often and no input is slow.
constexpr jinja::Limits kLimits{.steps = 20'000, .memory_bytes = 200'000, .output_bytes = 20'000};

void check_origins(const jinja::Text& text) {
  for (size_t at = 0; (at = text.view().find(kSnowman, at)) != jinja::kNotFound; ++at) {
    TAKT_CHECK(text.origin(at) == jinja::Origin::kClient);
  }
}

}  // namespace

void fuzz(std::string_view input) {
  static const jinja::Value kDefaults = jinja::read_json(kVariables, jinja::Origin::kClient);
  const std::string_view source = take_until(input, '\0');
  try {
    const jinja::Node root = jinja::parse(source);
    const jinja::Budget budget(kLimits);
    jinja::Dict variables = kDefaults.dict();
    if (!input.empty()) {
      variables.set("messages", jinja::read_json(input, jinja::Origin::kClient));
    }
    const jinja::Text text = jinja::render(root, variables);
    TAKT_CHECK(text.size() <= kLimits.output_bytes && is_valid_utf8(text.view()));
    if (source.find(kSnowman) == jinja::kNotFound && source.find("2603") == jinja::kNotFound) {
      check_origins(text);
    }
  } catch (const jinja::Error& error) {
    TAKT_CHECK(is_valid_utf8(error.message) && error.message.find('\n') == jinja::kNotFound);
  }
}

}  // namespace takt
