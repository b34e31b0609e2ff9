#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"

namespace takt {

inline testing::AssertionResult fails_with(const Status& status,
                                           std::initializer_list<std::string_view> parts) {
  if (status.ok()) return testing::AssertionFailure() << "no error with " << *parts.begin();
  for (const std::string_view part : parts) {
    if (status.message().find(part) == std::string::npos) {
      return testing::AssertionFailure() << "'" << status.message() << "' lacks '" << part << "'";
    }
  }
  return testing::AssertionSuccess();
}

// A small model's config.json. `changes` come last, so they replace fields of the same name.
inline std::string config_json(const std::string& changes = {}) {
  return R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 8, "vocab_size": 24,
             "num_hidden_layers": 1, "num_attention_heads": 1)" +
         (changes.empty() ? "" : ", " + changes) + "}";
}

inline std::string little_endian(uint64_t value, int bytes) {
  std::string out;
  for (int i = 0; i < bytes; ++i) out += static_cast<char>(value >> (8 * i));
  return out;
}

inline std::string safetensors(const std::string& header, const std::string& data) {
  return little_endian(header.size(), 8) + header + data;
}

struct Stored {
  std::string name;
  std::vector<int32_t> shape;
  std::vector<float> values;  // not zero, and exact in every type
};

inline std::string encode(float value, const std::string& type) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == "F32") return little_endian(bits, 4);
  if (type == "BF16") return little_endian(bits >> 16, 2);
  return little_endian(((bits >> 16) & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10)), 2);
}

inline std::string safetensors(const std::vector<Stored>& tensors,
                               const std::string& type = "BF16") {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const Stored& tensor : tensors) {
    header += ", \"" + tensor.name + R"(": {"dtype": ")" + type + R"(", "shape": [)";
    for (const int32_t size : tensor.shape) header += std::to_string(size) + ",";
    header.back() = ']';
    header += R"(, "data_offsets": [)" + std::to_string(data.size()) + ", ";
    for (const float value : tensor.values) data += encode(value, type);
    header += std::to_string(data.size()) + "]}";
  }
  return safetensors(header + "}", data);
}

}  // namespace takt
