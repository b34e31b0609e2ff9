#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/service/generate.h"
#include "takt/service/served_model.h"
#include "takt/text/reply_parser.h"
#include "takt/text/stop_matcher.h"

namespace takt {

inline constexpr int kMaxAnswers = 64;
inline constexpr size_t kMaxRequestIdBytes = 128;

struct ValidRequest {
  Request request;  // for the first answer; its id and times are still to be set
  int32_t answers = 1;
  StopMatcher stops;
  std::optional<ReplyFormat> reply;  // for a chat
  bool parallel_tool_calls = true;
  bool continues_text = true;       // and so keeps a leading space
  std::optional<std::string> echo;  // the prompt's text
  bool only_echo = false;           // max_tokens is 0: the engine draws one token, which is dropped
};

// Checks every field, fills in the defaults and tokenizes. An error names the field and its limit.
Result<ValidRequest> validate(const GenerateInput& input, const ServedModel& model,
                              uint64_t default_seed);

// The part of validate() that is quick, and leaves all but the prompt small.
Status check_sizes(const GenerateInput& input, const std::string& served_name);

Status check_model_name(const std::optional<std::string>& asked, const std::string& served);

// For text or a chat. `add_special_tokens` is for text; a chat's come from its template.
Result<std::vector<TokenId>> encode_prompt(const Prompt& prompt, bool add_special_tokens,
                                           const ServedModel& model);

Result<std::vector<TokenId>> validate_tokens(std::string_view field, std::span<const int64_t> ids,
                                             const ServedModel& model);

}  // namespace takt
