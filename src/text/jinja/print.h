#pragma once

#include <optional>

#include "text.h"
#include "value.h"

namespace takt::jinja {

// Python's str(). Fails for a value that Python would print as an address, such as a macro.
void append_str(const Value& value, Text& out);
Text to_str(const Value& value);
Value stringified(const Value& value);  // copies no string

// The arguments of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style);

Text escape_html(const Text& text);

// `pattern % values`, with %s, %r, %d, %f and %.2f.
Text format_percent(const Text& pattern, const Values& values);

// str.format(), with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Values& positional, const Dict& named);

}  // namespace takt::jinja
