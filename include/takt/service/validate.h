#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/service/generate.h"
#include "takt/service/served_model.h"

namespace takt {

inline constexpr int kMaxAnswers = 64;
inline constexpr size_t kMaxRequestIdBytes = 128;

struct ValidRequest {
  Request request;  // for the first answer; its id and times are still to be set
  int32_t answers = 1;
  std::vector<std::string> stop;
};

// Checks every field, fills in the defaults and tokenizes. An error names the field and its limit.
Result<ValidRequest> validate(const GenerateInput& input, const ServedModel& model,
                              uint64_t default_seed);

Result<std::vector<TokenId>> validate_tokens(std::string_view field, std::span<const int64_t> ids,
                                             const ServedModel& model);

}  // namespace takt
