#pragma once

#include <string>

#include "client_options.h"

namespace takt {

// Streams the answer to standard output, with any reasoning and then the timing on standard error.
// Returns its text.
Result<std::string> stream_answer(const ClientOptions& options, Prompt prompt);

}  // namespace takt
