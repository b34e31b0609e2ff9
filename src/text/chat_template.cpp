#include "takt/text/chat_template.h"

#include <algorithm>
#include <array>

#include "chat_files.h"
#include "jinja/interpreter.h"
#include "jinja/json.h"
#include "jinja/syntax.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using jinja::Dict;
using jinja::fail;
using jinja::Kind;
using jinja::Origin;
using jinja::Side;
using jinja::Text;
using jinja::Value;
using jinja::Values;

// These count as the template's own words, since some build a special token from the role:
// "<|" + role + "|>". Any other role is the client's text.
constexpr std::array<std::string_view, 7> kRoles = {"system", "developer", "user",   "assistant",
                                                    "tool",   "function",  "ipython"};

constexpr std::array<std::string_view, 4> kReservedVariables = {
    "messages", "tools", "add_generation_prompt", "continue_final_message"};

// transformers' mark for the end of a message that is to be continued. Whether its space survives
// tells whether the template trims.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

struct Prompt {
  std::string text;
  std::vector<ByteRange> from_client;
};

std::string describe(const jinja::Error& error) {
  if (error.line == 0 || error.raised) return error.message;
  return "line " + std::to_string(error.line) + ": " + error.message;
}

Result<jinja::Node> compile(const TemplateSource& source) {
  try {
    return jinja::parse(source.text);
  } catch (const jinja::Error& error) {
    return invalid_argument(source.file.string() + ": " + describe(error));
  }
}

// An object, or an array of objects.
Value read_field(std::string_view name, std::string_view json, Kind kind) {
  try {
    Value value = jinja::read_json(json, Origin::kClient);
    if (!value.is(kind)) fail(kind == Kind::kDict ? "expected an object" : "expected an array");
    const auto is_object = [](const Value& item) { return item.is(Kind::kDict); };
    if (kind == Kind::kList && !std::ranges::all_of(value.items(), is_object)) {
      fail("expected an array of objects");
    }
    return value;
  } catch (const jinja::Error& error) {
    fail(std::string(name) + ": " + error.message);
  }
}

// As transformers does, drops null fields and gives the reasoning under each name that templates
// read.
Dict prepare_message(const Dict& given) {
  const Value* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    const Value* found = given.find(name);
    if (found != nullptr && !found->is(Kind::kNone)) reasoning = found;
  }
  Dict message;
  if (reasoning != nullptr) message.set("thinking", *reasoning);
  for (const auto& [key, value] : given) {
    const bool known_role =
        key.view() == "role" && value.is(Kind::kString) && std::ranges::count(kRoles, value.view());
    if (!value.is(Kind::kNone)) message.set(key, known_role ? Value::string(value.view()) : value);
  }
  if (reasoning != nullptr) message.set("reasoning_content", *reasoning);
  return message;
}

// Returns the content as it was.
Value mark_end(Value& message) {
  Dict marked = message.dict();
  const Value* found = marked.find("content");
  if (found == nullptr || !found->is(Kind::kString)) {
    fail("continue_final_message: the last message has no text");
  }
  Value content = *found;
  Text text = content.text();
  text.append(kEndMark, Origin::kClient);
  marked.set("content", std::move(text));
  message = std::move(marked);
  return content;
}

std::string_view cut_at_mark(std::string_view text, std::string_view content) {
  const size_t at = jinja::rfind(text, jinja::strip(kEndMark, Side::kRight));
  if (at == jinja::kNotFound ||
      jinja::find(text, jinja::strip(content, Side::kBoth)) == jinja::kNotFound) {
    fail("continue_final_message: the chat template does not print the last message whole");
  }
  const std::string_view kept = text.substr(0, at);
  return text.substr(at).starts_with(kEndMark) ? kept : jinja::strip(kept, Side::kRight);
}

void add_kwargs(std::string_view json, Dict& variables) {
  const Value kwargs = read_field("chat_template_kwargs", json, Kind::kDict);
  for (const auto& [name, value] : kwargs.dict()) {
    if (std::ranges::count(kReservedVariables, name.view()) != 0) {
      fail("chat_template_kwargs: " + quote(name.view()) + " cannot be set here");
    }
    variables.set(name, value);
  }
}

// In proportion to the input, so that a small request is little work for the tokenizer too. Deeply
// nested JSON would otherwise grow hundreds of times when a template indents it.
size_t max_prompt_bytes(const ChatInput& input) {
  const size_t given =
      input.messages_json.size() + input.tools_json.size() + input.kwargs_json.size();
  return std::min(jinja::Limits().output_bytes, (size_t{256} << 10) + (12 * given));
}

std::vector<ByteRange> client_ranges(const Text& text, size_t size) {
  std::vector<ByteRange> ranges;
  for (size_t at = 0; at < size; ++at) {
    if (text.origin(at) != Origin::kClient) continue;
    const size_t begin = at;
    while (at < size && text.origin(at) == Origin::kClient) ++at;
    ranges.push_back({begin, at});
  }
  return ranges;
}

}  // namespace

struct ChatTemplate::Parts {
  ChatFiles files;
  jinja::Node standard;
  std::optional<jinja::Node> tool_use;

  Result<Prompt> render(const ChatInput& input) const {
    if (input.continue_final_message && input.add_generation_prompt) {
      return invalid_argument("continue_final_message and add_generation_prompt are both set");
    }
    try {
      const jinja::Budget budget({.output_bytes = max_prompt_bytes(input)});
      return render_or_throw(input);
    } catch (const jinja::Error& error) {
      const Status status = invalid_argument(describe(error));
      return error.line == 0 ? status : status.within("chat template");
    }
  }

  Prompt render_or_throw(const ChatInput& input) const {
    Values messages = read_field("messages", input.messages_json, Kind::kList).items();
    if (messages.empty()) fail("messages: empty");
    for (Value& message : messages) message = prepare_message(message.dict());
    const Value continued = input.continue_final_message ? mark_end(messages.back()) : Value();
    const bool has_tools = !input.tools_json.empty();

    Dict variables;
    for (const auto& [name, token] : files.special_tokens) variables.set(name, Text(token));
    variables.set("messages", std::move(messages));
    variables.set("tools",
                  has_tools ? read_field("tools", input.tools_json, Kind::kList) : Value::none());
    variables.set("documents", Value::none());
    variables.set("add_generation_prompt", input.add_generation_prompt);
    if (!input.kwargs_json.empty()) add_kwargs(input.kwargs_json, variables);

    const Text text = jinja::render(has_tools && tool_use ? *tool_use : standard, variables);
    const std::string_view kept =
        input.continue_final_message ? cut_at_mark(text.view(), continued.view()) : text.view();
    return {std::string(kept), client_ranges(text, kept.size())};
  }
};

Result<std::unique_ptr<ChatTemplate>> ChatTemplate::load(
    const std::filesystem::path& model_folder,
    const std::optional<std::filesystem::path>& override_file) {
  auto parts = std::make_unique<Parts>();
  TAKT_ASSIGN_OR_RETURN(parts->files, read_chat_files(model_folder, override_file));
  if (!parts->files.standard) return std::unique_ptr<ChatTemplate>();
  TAKT_ASSIGN_OR_RETURN(parts->standard, compile(*parts->files.standard));
  if (parts->files.tool_use) {
    TAKT_ASSIGN_OR_RETURN(parts->tool_use, compile(*parts->files.tool_use));
  }
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
}

Result<std::unique_ptr<ChatTemplate>> ChatTemplate::from_text(std::string source) {
  auto parts = std::make_unique<Parts>();
  parts->files.standard = {.file = "the built-in template", .text = std::move(source)};
  TAKT_ASSIGN_OR_RETURN(parts->standard, compile(*parts->files.standard));
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

Result<std::vector<TokenId>> ChatTemplate::encode(const ChatInput& input,
                                                  const Tokenizer& tokenizer) const {
  TAKT_ASSIGN_OR_RETURN(const Prompt prompt, parts_->render(input));
  return tokenizer.encode(prompt.text, /*add_special_tokens=*/false, prompt.from_client);
}

Result<std::string> ChatTemplate::render(const ChatInput& input) const {
  TAKT_ASSIGN_OR_RETURN(Prompt prompt, parts_->render(input));
  return std::move(prompt.text);
}

const std::string& ChatTemplate::source() const {
  const ChatFiles& files = parts_->files;
  return files.tool_use ? files.tool_use->text : files.standard->text;
}

}  // namespace takt
