#include "takt/backend/sim/models.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace takt {
namespace {

struct KnownModel {
  std::string_view owner;
  std::string_view name;
  ModelShape shape;
  int32_t context;
};

// Hidden, intermediate, layers, heads, KV heads, head size, vocabulary, tied embeddings.
constexpr ModelShape kLlama8B = {4096, 14336, 32, 32, 8, 128, 128256};
constexpr ModelShape kLlama70B = {8192, 28672, 80, 64, 8, 128, 128256};
constexpr std::array<KnownModel, 16> kModels = {{
    {"meta-llama", "llama-2-7b", {4096, 11008, 32, 32, 32, 128, 32000}, 4096},
    {"meta-llama", "llama-2-13b", {5120, 13824, 40, 40, 40, 128, 32000}, 4096},
    {"meta-llama", "llama-2-70b", {8192, 28672, 80, 64, 8, 128, 32000}, 4096},
    {"meta-llama", "llama-3-8b", kLlama8B, 8192},
    {"meta-llama", "llama-3-70b", kLlama70B, 8192},
    {"meta-llama", "llama-3.1-8b", kLlama8B, 131072},
    {"meta-llama", "llama-3.1-70b", kLlama70B, 131072},
    {"meta-llama", "llama-3.1-405b", {16384, 53248, 126, 128, 8, 128, 128256}, 131072},
    {"meta-llama", "llama-3.2-1b", {2048, 8192, 16, 32, 8, 64, 128256, true}, 131072},
    {"meta-llama", "llama-3.2-3b", {3072, 8192, 28, 24, 8, 128, 128256, true}, 131072},
    {"meta-llama", "llama-3.3-70b", kLlama70B, 131072},
    {"mistralai", "mistral-7b-v0.2", {4096, 14336, 32, 32, 8, 128, 32000}, 32768},
    {"mistralai", "mistral-7b-v0.3", {4096, 14336, 32, 32, 8, 128, 32768}, 32768},
    {"qwen", "qwen3-0.6b", {1024, 3072, 28, 16, 8, 128, 151936, true}, 40960},
    {"qwen", "qwen3-8b", {4096, 12288, 36, 32, 8, 128, 151936}, 40960},
    {"qwen", "qwen3-32b", {5120, 25600, 64, 64, 8, 128, 151936}, 40960},
}};

// "meta-llama/Meta-Llama-3-8B-Instruct" becomes "meta-llama/llama-3-8b".
std::string plain_spelling(std::string_view given) {
  std::string name(given);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t start = name.find('/') + 1;  // 0 without an owner
  if (name.compare(start, 5, "meta-") == 0) name.erase(start, 5);
  for (const std::string_view variant : {"-instruct", "-chat", "-hf"}) {
    const size_t at = name.find(variant, start);
    if (at != std::string::npos) name.erase(at, variant.size());
  }
  return name;
}

}  // namespace

std::optional<ModelConfig> known_model(std::string_view name) {
  const std::string plain = plain_spelling(name);
  for (const KnownModel& model : kModels) {
    if (plain != model.name && plain != std::string(model.owner).append("/").append(model.name)) {
      continue;
    }
    const ModelShape& shape = model.shape;
    return ModelConfig{.hidden_size = shape.hidden_size,
                       .intermediate_size = shape.intermediate_size,
                       .layers = shape.layers,
                       .heads = shape.heads,
                       .kv_heads = shape.kv_heads,
                       .head_size = shape.head_size,
                       .vocabulary_size = shape.vocabulary_size,
                       .max_positions = model.context,
                       .tied_embeddings = shape.tied_embeddings};
  }
  return std::nullopt;
}

std::vector<std::string> known_model_names() {
  std::vector<std::string> names;
  names.reserve(kModels.size());
  for (const KnownModel& model : kModels) names.emplace_back(model.name);
  return names;
}

ModelShape shape_of(const ModelConfig& config) {
  return {.hidden_size = config.hidden_size,
          .intermediate_size = config.intermediate_size,
          .layers = config.layers,
          .heads = config.heads,
          .kv_heads = config.kv_heads,
          .head_size = config.head_size,
          .vocabulary_size = config.vocabulary_size,
          .tied_embeddings = config.tied_embeddings};
}

}  // namespace takt
