#include "print.h"

#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "takt/core/quote.h"

namespace takt::jinja {
namespace {

std::string hex_escape(char letter, char32_t code, int digits) {
  std::string escape = {'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[(code >> (4 * digits)) & 0xF];
  return escape;
}

// Copies `text`, with escape(code) in place of each character for which that is not empty.
template <typename Escape>
void append_escaped(const Text& text, Text& out, const Escape& escape) {
  spend_bytes(4 * text.size());  // decoding is slower than a plain pass
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.view(), at);
    if (const std::string escaped = escape(code); !escaped.empty()) {
      out.append(text, copied, at);
      out.append(escaped, text.origin(at));
      copied = at + size;
    }
    at += size;
  }
  out.append(text, copied);
}

// The escapes that Python and JSON share.
std::string common_escape(char32_t code, char delimiter) {
  if (code == '\\' || code == static_cast<char32_t>(delimiter)) {
    return {'\\', static_cast<char>(code)};
  }
  return code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
}

void append_string_repr(const Text& text, Text& out) {
  const bool doubled = find(text.view(), "'") != kNotFound && find(text.view(), "\"") == kNotFound;
  const std::string_view delimiter = doubled ? "\"" : "'";
  out.append(delimiter);
  append_escaped(text, out, [&](char32_t code) {
    std::string escaped = common_escape(code, delimiter[0]);
    if (!escaped.empty() || is_printable(code)) return escaped;
    if (code <= 0xFF) return hex_escape('x', code, 2);
    return code <= 0xFFFF ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
  });
  out.append(delimiter);
}

// The shortest digits that read back the same, with an exponent outside [1e-4, 1e16).
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::fabs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> buffer{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number, format).ptr);
  if (fixed && text.find('.') == kNotFound) text += ".0";
  return text;
}

void append_repr(const Value& value, Text& out);

void append_items_repr(const Value& value, Text& out) {
  const bool tuple = value.is(Kind::kTuple);
  out.append(tuple ? "(" : "[");
  for (bool first = true; const Value& item : value.items()) {
    if (!std::exchange(first, false)) out.append(", ");
    append_repr(item, out);
  }
  out.append(!tuple ? "]" : value.items().size() == 1 ? ",)" : ")");
}

void append_dict_repr(const Dict& dict, Text& out) {
  out.append("{");
  for (bool first = true; const auto& [key, value] : dict) {
    if (!std::exchange(first, false)) out.append(", ");
    append_repr(key, out);
    out.append(": ");
    append_repr(value, out);
  }
  out.append("}");
}

void append_repr(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.append("Undefined");
    case Kind::kNone:
      return out.append("None");
    case Kind::kBool:
      return out.append(truthy(value) ? "True" : "False");
    case Kind::kInt:
      return out.append(std::to_string(value.integer()));
    case Kind::kFloat:
      return value.digits() ? out.append(*value.digits()) : out.append(float_repr(value.real()));
    case Kind::kString:
      return append_string_repr(value.text(), out);
    case Kind::kList:
    case Kind::kTuple:
      return append_items_repr(value, out);
    case Kind::kDict:
      return append_dict_repr(value.dict(), out);
    default:
      value.fail_expected("something to print");
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(Kind::kString)) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_dict(value.dict());
    if (!value.is_sequence()) return out_.append(scalar(value));
    write_members("[]", value.items(), [&](const Value& item) { write(item); });
  }

 private:
  static Text scalar(const Value& value) {
    if (value.is(Kind::kNone)) return Text("null");
    if (value.is(Kind::kBool)) return Text(truthy(value) ? "true" : "false");
    if (!value.is_number()) value.fail_expected("something that JSON can hold");
    if (std::isnan(value.real())) return Text("NaN");
    if (std::isinf(value.real())) return Text(value.real() > 0 ? "Infinity" : "-Infinity");
    return to_str(value);
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_escaped(text, out_, [&](char32_t code) -> std::string {
      if (std::string escaped = common_escape(code, '"'); !escaped.empty()) return escaped;
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) return {};
      if (code <= 0xFFFF) return hex_escape('u', code, 4);
      return hex_escape('u', 0xD800 + ((code - 0x10000) >> 10), 4) +
             hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
    });
    out_.append("\"");
  }

  void write_dict(const Dict& dict) {
    Values pairs = dict.pairs();
    if (style_.sort_keys) {
      Vector<Dict::Entry> keyed;
      for (const Value& pair : pairs) keyed.push_back({pair.items()[0], pair});
      pairs = sort_by_key(keyed, false);
    }
    write_members("{}", pairs, [&](const Value& pair) {
      const Value& key = pair.items()[0];
      write_string(key.is(Kind::kString) ? key.text() : scalar(key));
      out_.append(style_.key_separator);
      write(pair.items()[1]);
    });
  }

  template <typename Write>
  void write_members(std::string_view brackets, const Values& members, const Write& write_member) {
    out_.append(brackets.substr(0, 1));
    ++level_;
    for (bool first = true; const Value& member : members) {
      if (!std::exchange(first, false)) out_.append(style_.item_separator);
      break_line();
      write_member(member);
    }
    --level_;
    if (!members.empty()) break_line();
    out_.append(brackets.substr(1));
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  int level_ = 0;
};

std::string fixed_point(double number, int decimals) {
  std::array<char, 328> buffer{};  // a sign, 309 digits, a point and up to 9 decimals
  return {
      buffer.data(),
      std::to_chars(buffer.begin(), buffer.end(), number, std::chars_format::fixed, decimals).ptr};
}

// Appends `value` as the start of `spec` says, and returns how many bytes of it that took.
size_t append_conversion(std::string_view spec, const Value& value, Text& out) {
  if (spec.size() >= 3 && spec[0] == '.' && spec[1] >= '0' && spec[1] <= '9' && spec[2] == 'f') {
    out.append(fixed_point(value.real(), spec[1] - '0'));
    return 3;
  }
  if (spec.starts_with('s')) {
    append_str(value, out);
  } else if (spec.starts_with('r')) {
    append_repr(value, out);
  } else if (spec.starts_with('d')) {
    // Adding zero turns -0 into 0.
    out.append(value.is_integer() ? std::to_string(value.integer())
                                  : fixed_point(std::trunc(value.real()) + 0.0, 0));
  } else if (spec.starts_with('f')) {
    out.append(fixed_point(value.real(), 6));
  } else {
    fail("unsupported format after %: " + quote(spec));
  }
  return 1;
}

}  // namespace

void append_str(const Value& value, Text& out) {
  if (value.is(Kind::kString)) {
    out.append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    append_repr(value, out);
  }
}

Text to_str(const Value& value) {
  Text text;
  append_str(value, text);
  return text;
}

Value stringified(const Value& value) { return value.is(Kind::kString) ? value : to_str(value); }

Text to_json(const Value& value, const JsonStyle& style) {
  Text json;
  JsonWriter(style, json).write(value);
  return json;
}

Text escape_html(const Text& text) {
  Text escaped;
  append_escaped(text, escaped, [](char32_t code) -> std::string {
    if (code == '"' || code == '\'') return code == '"' ? "&#34;" : "&#39;";
    return code == '&' ? "&amp;" : code == '<' ? "&lt;" : code == '>' ? "&gt;" : "";
  });
  return escaped;
}

Text format_percent(const Text& pattern, const Values& values) {
  Text out;
  size_t used = 0;
  size_t from = 0;
  for (size_t at = 0; (at = find(pattern.view(), "%", from)) != kNotFound;) {
    const std::string_view spec = pattern.view().substr(at + 1);
    if (spec.starts_with('%')) {
      out.append(pattern, from, at + 1);
      from = at + 2;
      continue;
    }
    if (used == values.size()) fail("too few values for the format");
    out.append(pattern, from, at);
    from = at + 1 + append_conversion(spec, values[used++], out);
  }
  if (used < values.size()) fail("too many values for the format");
  out.append(pattern, from);
  return out;
}

Text format_braces(const Text& pattern, const Values& positional, const Dict& named) {
  const std::string_view bytes = pattern.view();
  spend_bytes(4 * bytes.size());
  Text out;
  size_t next = 0;
  size_t from = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", from)) != kNotFound;) {
    if (at + 1 < bytes.size() && bytes[at + 1] == bytes[at]) {
      out.append(pattern, from, at + 1);
      from = at + 2;
      continue;
    }
    const size_t close = bytes.find('}', at + 1);
    if (bytes[at] == '}' || close == kNotFound) fail("unmatched brace in the format");
    const std::string_view field = bytes.substr(at + 1, close - at - 1);
    size_t index = field.empty() ? next++ : kNotFound;
    const bool numbered = std::from_chars(field.begin(), field.end(), index).ptr == field.end();
    const Value* value = !numbered                   ? named.find(field)
                         : index < positional.size() ? &positional[index]
                                                     : nullptr;
    if (value == nullptr) fail("unknown or unsupported field in the format: " + quote(field));
    out.append(pattern, from, at);
    append_str(*value, out);
    from = close + 1;
  }
  out.append(pattern, from);
  return out;
}

}  // namespace takt::jinja
