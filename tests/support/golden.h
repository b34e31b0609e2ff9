#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "takt/core/ids.h"

namespace takt {

// Tests run in tests/.
inline constexpr const char* kTinyLlama = "data/tiny-llama";

inline constexpr std::array kRopeGoldens = {"rope-default", "rope-linear", "rope-llama3",
                                            "rope-yarn", "rope-yarn-tuned"};

// Each names a golden file and a folder of data/families.
inline constexpr std::array kFamilyGoldens = {"llama2", "llama3", "mistral", "qwen2", "qwen3"};

struct GoldenLogit {
  TokenId token = 0;
  double logit = 0;       // from transformers in float32
  double bf16_error = 0;  // how far transformers in bf16 is from that
};

// A file of data/logits, which data/make_logit_goldens.py writes and describes.
struct Golden {
  std::vector<std::string> configs;
  float rope_scale = 0;
  std::vector<float> rope_frequencies;
  std::vector<TokenId> tokens;
  std::map<int32_t, std::vector<GoldenLogit>> logits;  // by position; the likeliest first
};

Golden read_golden(const std::string& name);

}  // namespace takt
