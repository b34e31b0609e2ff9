#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/sampling.h"
#include "takt/metrics/metrics.h"
#include "takt/text/chat_template.h"
#include "takt/text/tokenizer.h"

namespace takt {

// What the service needs to know about the model to judge and answer requests.
struct ServedModel {
  std::string name;
  std::string source;  // the folder or hub id
  std::string device;
  const Tokenizer* tokenizer = nullptr;
  const ChatTemplate* chat_template = nullptr;
  std::string chat_fault;  // why chat_template is null
  int32_t vocabulary_size = 0;
  int32_t max_model_len = 0;
  int32_t max_output_tokens = 0;  // for requests that set no max_tokens
  std::vector<TokenId> eos_tokens;
  Sampling defaults;
  KernelFallbacks fallbacks;
};

}  // namespace takt
