#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"
#include "takt/text/tokenizer.h"

namespace takt {

// A conversation, in the shape that `transformers` gives to templates.
struct ChatInput {
  std::string messages_json;  // an array of objects
  std::string tools_json;     // an array of objects, or empty for none
  std::string kwargs_json;    // an object of further variables, or empty for none
  bool add_generation_prompt = true;
  // Ends the prompt inside the last message. Excludes add_generation_prompt.
  bool continue_final_message = false;
};

// A model's chat template. It is immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  // A null pointer when the model has no template. `override_file` replaces the model's own.
  static Result<std::unique_ptr<ChatTemplate>> load(
      const std::filesystem::path& model_folder,
      const std::optional<std::filesystem::path>& override_file);

  // For a template that comes from no folder, and so has no special tokens to name.
  static Result<std::unique_ptr<ChatTemplate>> from_text(std::string source);

  ChatTemplate(const ChatTemplate&) = delete;
  ChatTemplate& operator=(const ChatTemplate&) = delete;
  ~ChatTemplate();

  // The prompt's tokens. Only the template writes special tokens: one that is spelt out in the
  // input stays text, and the tokenizer adds no BOS of its own. Every failure, a template's
  // raise_exception() among them, is kInvalidArgument.
  Result<std::vector<TokenId>> encode(const ChatInput& input, const Tokenizer& tokenizer) const;

  // The prompt's text, as `transformers` renders it.
  Result<std::string> render(const ChatInput& input) const;

  // The template that a conversation with tools is rendered by.
  const std::string& source() const;

 private:
  struct Parts;

  explicit ChatTemplate(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace takt
