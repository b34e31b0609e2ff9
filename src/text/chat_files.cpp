#include "chat_files.h"

#include <fstream>

#include "jinja/json.h"
#include "jinja/value.h"

namespace takt {
namespace {

namespace fs = std::filesystem;
using jinja::Dict;
using jinja::Kind;
using jinja::Value;

// tokenizer_config.json lists every added token, in about 200 bytes each.
constexpr uintmax_t kMaxFileBytes = uintmax_t{32} << 20;

// A broken link counts, so that it is reported and no other template takes its place.
bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

Result<std::string> read_file(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  const auto fault = [&](const std::string& cause) { return path.string() + ": " + cause; };
  if (error == std::errc::no_such_file_or_directory) return not_found(fault("no such file"));
  if (error) return invalid_argument(fault(error.message()));
  if (size > kMaxFileBytes) {
    return invalid_argument(fault("larger than " + std::to_string(kMaxFileBytes >> 20) + " MiB"));
  }
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    return invalid_argument(fault("cannot be read"));
  }
  return text;
}

// Empty if there is no such file.
Result<Dict> read_object(const fs::path& path) {
  if (!is_present(path)) return Dict();
  TAKT_ASSIGN_OR_RETURN(const std::string text, read_file(path));
  try {
    return jinja::read_json(text, jinja::Origin::kTemplate).dict();
  } catch (const jinja::Error& error) {
    return invalid_argument(path.string() + ": " + error.message);
  }
}

// A token is a string, or an object with its text under "content". Null removes it.
void take_special_tokens(const Dict& source, std::map<std::string, std::string>& tokens) {
  for (const auto& [key, value] : source) {
    const std::string name(key.view());
    if (name == "extra_special_tokens" && value.is(Kind::kDict)) {
      take_special_tokens(value.dict(), tokens);
    }
    if (!name.ends_with("_token")) continue;
    const Value* content = value.is(Kind::kDict) ? value.dict().find("content") : &value;
    if (content != nullptr && content->is(Kind::kString)) {
      tokens[name] = content->view();
    } else {
      tokens.erase(name);
    }
  }
}

Status take_file(const fs::path& path, std::optional<TemplateSource>& source) {
  TAKT_ASSIGN_OR_RETURN(std::string text, read_file(path));
  source = {path, std::move(text)};
  return {};
}

// The field chat_template is a string, a list of {name, template}, or an object by name.
Status take_field(const Dict& object, const fs::path& path, ChatFiles& files) {
  const Value* field = object.find("chat_template");
  if (field == nullptr || field->is(Kind::kNone)) return {};
  const auto take = [&](std::string_view name, const Value& text) {
    if (name == "default") files.standard = {path, std::string(text.view())};
    if (name == "tool_use") files.tool_use = {path, std::string(text.view())};
  };
  try {
    if (field->is(Kind::kList)) {
      for (const Value& entry : field->items()) {
        const Value* name = entry.dict().find("name");
        const Value* text = entry.dict().find("template");
        if (name == nullptr || text == nullptr) jinja::fail("expected a name and a template");
        take(name->view(), *text);
      }
    } else if (field->is(Kind::kDict)) {
      for (const auto& [name, text] : field->dict()) take(name.view(), text);
    } else {
      take("default", *field);
    }
    if (!files.standard) jinja::fail("no template is named \"default\"");
  } catch (const jinja::Error& error) {
    return invalid_argument(path.string() + ": chat_template: " + error.message);
  }
  return {};
}

Status take_templates(const fs::path& folder, const Dict& config, ChatFiles& files) {
  if (const fs::path path = folder / "chat_template.jinja"; is_present(path)) {
    TAKT_RETURN_IF_ERROR(take_file(path, files.standard));
    const fs::path tool_use = folder / "additional_chat_templates" / "tool_use.jinja";
    return is_present(tool_use) ? take_file(tool_use, files.tool_use) : Status();
  }
  TAKT_RETURN_IF_ERROR(take_field(config, folder / "tokenizer_config.json", files));
  if (files.standard) return {};
  const fs::path path = folder / "chat_template.json";
  TAKT_ASSIGN_OR_RETURN(const Dict object, read_object(path));
  return take_field(object, path, files);
}

}  // namespace

Result<ChatFiles> read_chat_files(const fs::path& folder,
                                  const std::optional<fs::path>& override_file) {
  TAKT_ASSIGN_OR_RETURN(const Dict config, read_object(folder / "tokenizer_config.json"));
  TAKT_ASSIGN_OR_RETURN(const Dict map, read_object(folder / "special_tokens_map.json"));
  ChatFiles files;
  // The map wins only over a config from before added_tokens_decoder.
  const bool map_wins = config.find("added_tokens_decoder") == nullptr;
  take_special_tokens(map_wins ? config : map, files.special_tokens);
  take_special_tokens(map_wins ? map : config, files.special_tokens);
  TAKT_RETURN_IF_ERROR(override_file ? take_file(*override_file, files.standard)
                                     : take_templates(folder, config, files));
  return files;
}

}  // namespace takt
