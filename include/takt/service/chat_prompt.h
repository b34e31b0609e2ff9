#pragma once

#include <vector>

#include "takt/core/status.h"
#include "takt/service/chat.h"
#include "takt/service/served_model.h"
#include "takt/text/reply_parser.h"

namespace takt {

// Checks a conversation and renders it with the model's template.
Result<std::vector<TokenId>> encode_chat(const Chat& chat, const ServedModel& model);

// What to look for in the answer to a conversation that was encoded as `prompt`.
Result<ReplyFormat> reply_format(const Chat& chat, std::span<const TokenId> prompt,
                                 const ServedModel& model);

}  // namespace takt
