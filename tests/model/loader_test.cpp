#include <algorithm>
#include <array>
#include <cmath>

#include "takt/backend/cpu/cpu_ops.h"
#include "takt/model/model.h"
#include "tests/model/fixtures.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

using Logits = std::vector<float>;

constexpr const char* kTied = R"("tie_word_embeddings": true)";
constexpr const char* kQwen2 = R"("model_type": "qwen2", "num_key_value_heads": 1)";
constexpr const char* kQwen3 = R"("model_type": "qwen3", "num_key_value_heads": 1, "head_dim": 64)";
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

Stored random_tensor(const std::string& name, const std::vector<int32_t>& shape, uint64_t seed) {
  Stored tensor{name, shape, Logits(shape.size() == 1 ? shape[0] : shape[0] * shape[1])};
  for (uint64_t i = seed << 32; float& value : tensor.values) {
    value = (static_cast<float>(mix_bits(++i) % 64) - 31.5F) / 128;
  }
  return tensor;
}

// The tensors of config_json(), but for the two tables, which are named and seeded by the caller.
std::vector<Stored> weights(const std::vector<std::pair<const char*, uint64_t>>& tables) {
  const std::string layer = "model.layers.0.";
  std::vector<Stored> tensors = {
      random_tensor(layer + "input_layernorm.weight", {64}, 10),
      random_tensor(layer + "self_attn.q_proj.weight", {64, 64}, 11),
      random_tensor(layer + "self_attn.k_proj.weight", {64, 64}, 12),
      random_tensor(layer + "self_attn.v_proj.weight", {64, 64}, 13),
      random_tensor(layer + "self_attn.o_proj.weight", {64, 64}, 14),
      random_tensor(layer + "post_attention_layernorm.weight", {64}, 15),
      random_tensor(layer + "mlp.gate_proj.weight", {8, 64}, 16),
      random_tensor(layer + "mlp.up_proj.weight", {8, 64}, 17),
      random_tensor(layer + "mlp.down_proj.weight", {64, 8}, 18),
      random_tensor("model.norm.weight", {64}, 19),
  };
  for (const auto& [name, seed] : tables) tensors.push_back(random_tensor(name, {24, 64}, seed));
  return tensors;
}

std::vector<Stored> untied() { return weights({{kEmbedding, 1}, {kHead, 2}}); }

Result<Logits> run(Checkpoint& checkpoint, const std::string& changes = {},
                   const Progress& progress = {}) {
  const TemporaryFolder folder;
  folder.write("config.json", config_json(changes));
  const ModelConfig config = must(read_model_config(folder.path()));
  OpsConfig shapes = ops_config(config);
  shapes.block_size = shapes.max_tokens = shapes.max_positions = 16;
  shapes.max_sequences = 1;
  const auto ops = must(make_cpu_ops(shapes, {.threads = 1}));
  TAKT_ASSIGN_OR_RETURN(const auto model, Model::load(config, checkpoint, *ops, progress));
  must(ops->allocate_cache(1));
  Step step;
  add_segment(step, std::array{3, 23, 0, 7}, 0, std::array{0}, shapes.block_size);
  add_sample(step, 3);
  return model->logits(step);
}

Result<Logits> run(const std::vector<Stored>& tensors, const std::string& changes = {},
                   const Progress& progress = {}) {
  const TemporaryFolder folder;
  folder.write("model.safetensors", safetensors(tensors));
  return run(*must(open_safetensors(folder.path())), changes, progress);
}

TEST(ModelLoad, EveryTypeAndShardingGivesTheSameLogits) {
  const Logits expected = must(run(untied()));
  for (const char* type : {"BF16", "F16", "F32"}) {
    const TemporaryFolder single;
    single.write("model.safetensors", safetensors(untied(), type));
    EXPECT_EQ(must(run(*must(open_safetensors(single.path())))), expected) << type;

    const TemporaryFolder sharded;
    std::array<std::vector<Stored>, 3> shards;
    std::string index = R"({"weight_map": {)";
    for (size_t i = 0; const Stored& tensor : untied()) {
      const size_t shard = i++ % shards.size();
      shards.at(shard).push_back(tensor);
      sharded.write(std::to_string(shard), safetensors(shards.at(shard), type));
      index += '"' + tensor.name + "\": \"" + std::to_string(shard) + "\",";
    }
    index.back() = '}';
    sharded.write("model.safetensors.index.json", index + "}");
    EXPECT_EQ(must(run(*must(open_safetensors(sharded.path())))), expected) << type;
  }
}

TEST(ModelLoad, TiedEmbeddingsMayBeStoredUnderEitherNameOrBoth) {
  const Logits expected = must(run(weights({{kEmbedding, 1}, {kHead, 1}})));
  EXPECT_EQ(must(run(weights({{kEmbedding, 1}}), kTied)), expected);
  EXPECT_EQ(must(run(weights({{kHead, 1}}), kTied)), expected);
  EXPECT_EQ(must(run(weights({{kEmbedding, 1}, {kHead, 1}}), kTied)), expected);
  EXPECT_NE(must(run(untied())), expected);
  EXPECT_EQ(must(run(untied(), kTied)), must(run(untied())));
}

TEST(ModelLoad, AHubSnapshotHasLinksSpareFilesAndRopeTables) {
  std::vector<Stored> tensors = untied();
  for (const std::string name : {"inv_freq", "cos_cached", "sin_cached"}) {
    tensors.push_back(random_tensor("model.layers.0.self_attn.rotary_emb." + name, {32}, 3));
  }
  std::string index = R"({"weight_map": {)";
  for (const Stored& tensor : tensors) index += '"' + tensor.name + R"(": "model-1.safetensors",)";
  index.back() = '}';

  const TemporaryFolder cache;
  const std::filesystem::path snapshot = cache.path() / "snapshot";
  std::filesystem::create_directories(snapshot / "original");
  for (int blob = 0;
       const auto& [name, bytes] : std::vector<std::pair<std::string, std::string>>{
           {"config.json", config_json()},
           {"model.safetensors.index.json", index + "}"},
           {"model-1.safetensors", safetensors(tensors)},
           {"consolidated.safetensors", safetensors({random_tensor("output.weight", {24, 64}, 4)})},
           {"pytorch_model.bin", "not read"},
           {"original/model.safetensors", "not read"},
       }) {
    cache.write(std::to_string(++blob), bytes);
    const std::filesystem::path link = snapshot / name;
    std::filesystem::create_symlink(
        (cache.path() / std::to_string(blob)).lexically_relative(link.parent_path()), link);
  }
  EXPECT_EQ(must(read_model_config(snapshot)).hidden_size, 64);
  EXPECT_EQ(must(run(*must(open_safetensors(snapshot)))), must(run(untied())));
}

TEST(ModelLoad, NamesWhereTheWeightsAndTheConfigDisagree) {
  EXPECT_TRUE(fails_with(run(weights({{kEmbedding, 1}})).status(), {kHead, "is missing"}));
  EXPECT_TRUE(fails_with(run(untied(), R"("num_hidden_layers": 2)").status(),
                         {"model.safetensors: ", "model.layers.1.", "is missing"}));
  EXPECT_TRUE(fails_with(run(untied(), R"("intermediate_size": 16)").status(),
                         {"model.safetensors: ", "gate_proj", "[8, 64]", "[16, 64]"}));
  std::vector<Stored> biased = untied();
  biased.push_back(random_tensor("model.layers.0.self_attn.q_proj.bias", {64}, 3));
  EXPECT_TRUE(fails_with(run(biased).status(), {"model.safetensors: ", "q_proj.bias", "no place"}));
  EXPECT_TRUE(fails_with(run(biased, kQwen2).status(), {"k_proj.bias", "is missing"}));
  EXPECT_TRUE(fails_with(run(untied(), kQwen3).status(), {"q_norm.weight", "is missing"}));
}

TEST(ModelLoad, ProgressRisesToTheSizeOfTheWeights) {
  for (const bool tied : {false, true}) {
    const std::vector<Stored> tensors = tied ? weights({{kEmbedding, 1}}) : untied();
    int64_t bytes = 0;
    for (const Stored& tensor : tensors) bytes += 2 * std::ssize(tensor.values);
    int64_t last = 0;
    must(run(tensors, tied ? kTied : "", [&](std::string_view, int64_t done, int64_t total) {
      EXPECT_GT(done, last);
      EXPECT_EQ(total, bytes);
      last = done;
      return true;
    }));
    EXPECT_EQ(last, bytes);
  }
}

TEST(ModelLoad, ProgressCanCancel) {
  int calls = 0;
  const auto logits = run(untied(), "", [&](auto...) { return ++calls < 3; });
  EXPECT_EQ(logits.status().code(), StatusCode::kCancelled);
  EXPECT_EQ(calls, 3);
}

TEST(ModelLoad, DummyWeightsNeedOnlyTheConfig) {
  for (const char* changes : {"", kTied, kQwen2, kQwen3}) {
    int64_t left = -1;
    const Logits logits = must(run(*dummy_checkpoint(), changes, [&](auto, auto done, auto total) {
      left = total - done;
      return true;
    }));
    EXPECT_EQ(left, 0) << changes;
    EXPECT_TRUE(std::ranges::all_of(logits, [](float x) { return std::abs(x) < 5; }));
    EXPECT_GT(std::ranges::max(logits) - std::ranges::min(logits), 0.1);
  }
}

}  // namespace
}  // namespace takt
