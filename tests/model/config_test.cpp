#include "takt/model/config.h"

#include <sys/stat.h>

#include <cmath>

#include "tests/model/fixtures.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

using Tokens = std::vector<TokenId>;
using Refusals = std::vector<std::pair<std::string, std::string>>;

Result<ModelConfig> config_from(const std::string& text) {
  const TemporaryFolder folder;
  folder.write("config.json", text);
  return read_model_config(folder.path());
}

ModelConfig config_with(const std::string& changes) {
  return must(config_from(config_json(changes)));
}

Result<GenerationDefaults> defaults_from(const std::string& text) {
  const TemporaryFolder folder;
  folder.write("generation_config.json", text);
  return read_generation_defaults(folder.path(), config_with(R"("eos_token_id": 7)"));
}

void expect_refused(const Refusals& refusals) {
  for (const auto& [changes, message] : refusals) {
    const Status status = config_from(config_json(changes)).status();
    EXPECT_TRUE(fails_with(status, {"/config.json: " + message})) << changes;
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
  }
}

TEST(ModelConfig, ReadsAFolderThatTransformersSaved) {
  const ModelConfig config = must(read_model_config(kTinyLlama));
  EXPECT_EQ(config.hidden_size, 128);
  EXPECT_EQ(config.intermediate_size, 160);
  EXPECT_EQ(config.max_positions, 2048);
  EXPECT_FALSE(config.tied_embeddings);
  EXPECT_EQ(config.eos_tokens, Tokens{0});
  EXPECT_EQ(must(read_generation_defaults(kTinyLlama, config)).eos_tokens, (Tokens{0, 2}));

  const OpsConfig shapes = ops_config(config);
  EXPECT_EQ(shapes.layers, 2);
  EXPECT_EQ(shapes.heads, 4);
  EXPECT_EQ(shapes.kv_heads, 2);
  EXPECT_EQ(shapes.head_size, 64);  // not hidden_size / heads
  EXPECT_EQ(shapes.vocabulary_size, 512);
  EXPECT_EQ(shapes.norm_epsilon, 1e-5F);
  EXPECT_EQ(shapes.rope_frequencies.size(), 32U);
}

TEST(ModelConfig, AbsentAndNullFieldsTakeTheDefaultsOfTransformers) {
  const ModelConfig config = config_with(
      R"("num_attention_heads": 4, "head_dim": null, "rope_scaling": null, "eos_token_id": null)");
  EXPECT_EQ(config.kv_heads, 4);
  EXPECT_EQ(config.head_size, 16);
  EXPECT_EQ(config.max_positions, 2048);
  EXPECT_EQ(config.norm_epsilon, 1e-6F);
  EXPECT_FLOAT_EQ(config.rope_frequencies.at(4), 0.01F);
  EXPECT_EQ(config.rope_scale, 1);
  EXPECT_TRUE(config.eos_tokens.empty());
}

TEST(ModelConfig, EveryRopeSpellingGivesTheFrequenciesOfTransformers) {
  for (const char* name : kRopeGoldens) {
    const Golden golden = read_golden(name);
    ASSERT_GE(golden.configs.size(), 3U);
    const ModelConfig first = must(config_from(golden.configs.front()));
    EXPECT_FLOAT_EQ(first.rope_scale, golden.rope_scale) << name;
    ASSERT_EQ(first.rope_frequencies.size(), golden.rope_frequencies.size());
    for (size_t i = 0; i < golden.rope_frequencies.size(); ++i) {
      EXPECT_FLOAT_EQ(first.rope_frequencies[i], golden.rope_frequencies[i]) << name << " " << i;
    }
    for (const std::string& text : golden.configs) {
      const ModelConfig config = must(config_from(text));
      EXPECT_EQ(config.rope_frequencies, first.rope_frequencies) << text;
      EXPECT_EQ(config.rope_scale, first.rope_scale) << text;
    }
  }
}

TEST(ModelConfig, YarnTakesAGivenScaleAndDerivesAMissingFactor) {
  const std::string yarn = R"("rope_scaling": {"type": "yarn", )";
  EXPECT_EQ(config_with(yarn + R"("factor": 4, "attention_factor": 1.5})").rope_scale, 1.5F);
  EXPECT_FLOAT_EQ(config_with(yarn + R"("original_max_position_embeddings": 256})").rope_scale,
                  1 + (0.1F * std::log(8.0F)));
}

TEST(ModelConfig, RefusesWhatWouldBeComputedWrongly) {
  expect_refused({
      {R"("model_type": "qwen3_moe")",
       R"(model_type: "qwen3_moe" is not supported; takt runs llama, mistral, qwen2 and qwen3)"},
      {R"("architectures": ["Qwen2ForRewardModel"])",
       R"(architectures: "Qwen2ForRewardModel" is not supported; takt runs LlamaForCausalLM, )"
       "MistralForCausalLM, Qwen2ForCausalLM and Qwen3ForCausalLM"},
      {R"("layer_types": ["linear_attention"])", R"(layer_types: "linear_attention" is not)"},
      {R"("model_type": "qwen3", "attention_bias": true)", "attention_bias: only false"},
      {R"("attention_bias": true)", "attention_bias: only false"},
      {R"("mlp_bias": true)", "mlp_bias: only false"},
      {R"("rope_interleaved": true)", "rope_interleaved: only false"},
      {R"("hidden_act": "gelu")", R"(hidden_act: "gelu" is not supported)"},
      {R"("quantization_config": {"quant_method": "gptq"})", "quantization_config.quant_method"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor: only 1"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "rope_parameters.partial_rotary"},
      {R"("rope_parameters": {"full_attention": {}})", "rope_parameters.full_attention: RoPE by"},
      {R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type: \"longrope"},
      {R"("rope_scaling": {"rope_type": "new"})", R"(rope_scaling.rope_type: "new" is not)"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type: \"dynamic"},
      {R"("rope_scaling": {"factor": 2})", "rope_scaling.type: missing"},
      {R"("rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_theta": 5e5})",
       "rope_parameters.rope_theta: hidden by rope_scaling"},
  });
}

TEST(ModelConfig, EachFamilyHasItsOwnDefaults) {
  const auto shapes = [](const std::string& type, const std::string& more = R"("note": 0)") {
    const ModelConfig config =
        config_with(R"("hidden_size": 4096, "num_attention_heads": 64, "sliding_window": null, )" +
                    more + R"(, "model_type": ")" + type + '"');
    return std::vector{config.kv_heads, config.head_size, config.max_positions};
  };
  EXPECT_EQ(shapes("llama"), (std::vector{64, 64, 2048}));
  EXPECT_EQ(shapes("mistral"), (std::vector{8, 64, 131072}));
  EXPECT_EQ(shapes("qwen2", R"("attention_bias": true)"), (std::vector{32, 64, 32768}));
  EXPECT_EQ(shapes("qwen3"), (std::vector{32, 128, 32768}));
  EXPECT_EQ(shapes("qwen3", R"("num_key_value_heads": null)"), (std::vector{64, 128, 32768}));
}

TEST(ModelConfig, OnlyAWindowThatIsInUseCapsTheContext) {
  const std::string mistral = R"("model_type": "mistral", )";
  const std::string qwen = R"("model_type": "qwen2", "sliding_window": 100, )";
  const std::string qwen_on = qwen + R"("use_sliding_window": true, )";
  for (const auto& [changes, context] : std::vector<std::pair<std::string, int32_t>>{
           {R"("sliding_window": 100)", 8000},
           {R"("model_type": "mistral")", 4096},
           {mistral + R"("sliding_window": 7999)", 7999},
           {mistral + R"("sliding_window": 8000)", 8000},
           {mistral + R"("sliding_window": null)", 8000},
           {mistral + R"("layer_types": ["full_attention", "full_attention"])", 8000},
           {qwen + R"("max_window_layers": 0)", 8000},
           {qwen + R"("max_window_layers": 0, "use_sliding_window": false)", 8000},
           {qwen_on + R"("max_window_layers": 1)", 100},
           {qwen_on + R"("max_window_layers": 2)", 8000},
           {qwen_on + R"("max_window_layers": 0, "sliding_window": null)", 8000},
           {qwen_on + R"("layer_types": ["full_attention", "sliding_attention"])", 100},
       }) {
    const ModelConfig config = config_with(
        R"("max_position_embeddings": 8000, "num_hidden_layers": 2, "num_key_value_heads": 1, )" +
        changes);
    EXPECT_EQ(config.max_positions, context) << changes;
    EXPECT_EQ(config.positions_without_window.value_or(0), context < 8000 ? 8000 : 0) << changes;
  }
}

TEST(ModelConfig, OnlyYarnExtendsTheContext) {
  const auto context = [](const std::string& scaling) {
    return config_with(R"("max_position_embeddings": 40960, "rope_scaling": {)" + scaling + "}")
        .max_positions;
  };
  const std::string trained = R"("original_max_position_embeddings": 32768, )";
  EXPECT_EQ(context(trained + R"("type": "yarn", "factor": 4)"), 131072);
  EXPECT_EQ(context(trained + R"("type": "yarn", "factor": 1)"), 40960);
  EXPECT_EQ(context(trained + R"("type": "yarn")"), 40960);
  EXPECT_EQ(context(trained + R"("type": "yarn", "factor": 1e6)"), 1 << 24);
  EXPECT_EQ(context(R"("type": "yarn", "factor": 2)"), 81920);
  EXPECT_EQ(context(R"("type": "linear", "factor": 4)"), 40960);
}

TEST(ModelConfig, NamesAFieldWithABadValue) {
  expect_refused({
      {R"("model_type": null)", "model_type: missing"},
      {R"("model_type": "a\nb")", R"(model_type: "a\x0ab")"},
      {R"("architectures": [1])", "architectures: expected a string, found 1"},
      {R"("hidden_size": null)", "hidden_size: missing"},
      {R"("num_attention_heads": 3)", "num_attention_heads: does not divide"},
      {R"("num_attention_heads": 64)", "head_dim: must be even"},
      {R"("num_attention_heads": 4, "num_key_value_heads": 3)", "num_key_value_heads: must"},
      {R"("eos_token_id": 24)", "eos_token_id: expected an integer from 0 to 23, found 24"},
      {R"("eos_token_id": [1, -1])", "eos_token_id: expected"},
      {R"("rms_norm_eps": 0)", "rms_norm_eps: expected a number"},
      {R"("rope_theta": 1)", "rope_theta: expected a number"},
      {R"("tie_word_embeddings": "yes")", "tie_word_embeddings: expected true or false"},
      {R"("rope_scaling": "linear")", "rope_scaling: expected an object"},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "rope_scaling.factor: expected"},
      {R"("rope_scaling": {"type": "llama3", "factor": 8})", "rope_scaling.low_freq_factor: miss"},
  });
}

TEST(ModelConfig, NoSizeWrapsOrIsCoerced) {
  for (const std::string key :
       {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
        "num_key_value_heads", "head_dim", "vocab_size", "max_position_embeddings"}) {
    const std::string field = '"' + key + "\": ";
    for (const char* value : {"0", "-1", "4294967360", "18446744073709551615", "1e30", "64.5",
                              "\"64\"", "true", "[64]"}) {
      expect_refused({{field + value, key + ": expected an integer"}});
    }
  }
}

TEST(ModelConfig, NamesAFileThatIsNotAConfig) {
  const std::string nested = std::string(100000, '[') + std::string(100000, ']');
  for (const auto& [text, message] : Refusals{
           {"", "invalid JSON at byte"},
           {config_json().substr(0, 40), "invalid JSON at byte 41"},
           {config_json("\"note\": \"\xff\""), "invalid JSON at byte"},
           {config_json(R"("note": 1e999)"), "a number is too large"},
           {config_json(R"("note": )" + nested), "nested more than 32 deep"},
           {"[]", "not a JSON object"},
       }) {
    EXPECT_TRUE(fails_with(config_from(text).status(), {"/config.json: ", message}));
  }
  EXPECT_EQ(config_with(R"("note": "\")" + nested + '"').layers, 1);
}

TEST(ModelConfig, NamesAFileThatCannotBeRead) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "config.json";
  const auto status = [&] { return read_model_config(folder.path()).status(); };
  EXPECT_TRUE(fails_with(status(), {path.string(), "No such file"}));
  EXPECT_EQ(status().code(), StatusCode::kNotFound);
  folder.write("config.json", "");
  std::filesystem::resize_file(path, 1 << 30);
  EXPECT_TRUE(fails_with(status(), {path.string(), "larger than the limit"}));
  std::filesystem::remove(path);
  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  EXPECT_TRUE(fails_with(status(), {path.string(), "not a regular file"}));
}

TEST(GenerationDefaults, TheFileMayBeAbsentButNotBroken) {
  const TemporaryFolder folder;
  const ModelConfig config = config_with(R"("eos_token_id": [9, 7])");
  const GenerationDefaults defaults = must(read_generation_defaults(folder.path(), config));
  EXPECT_EQ(defaults.eos_tokens, (Tokens{7, 9}));
  EXPECT_FALSE(defaults.temperature || defaults.top_p || defaults.top_k || defaults.min_p ||
               defaults.repetition_penalty);
  std::filesystem::create_symlink("gone", folder.path() / "generation_config.json");
  EXPECT_TRUE(fails_with(read_generation_defaults(folder.path(), config).status(),
                         {"generation_config.json: No such file"}));
}

TEST(GenerationDefaults, ReadsEachField) {
  const GenerationDefaults defaults = must(defaults_from(
      R"({"do_sample": true, "temperature": 0.6, "top_p": 0.9, "top_k": 20, "min_p": 0,
          "repetition_penalty": 1.1, "eos_token_id": [9, 7, 3]})"));
  EXPECT_EQ(defaults.temperature, 0.6F);
  EXPECT_EQ(defaults.top_p, 0.9F);
  EXPECT_EQ(defaults.top_k, 20);
  EXPECT_EQ(defaults.min_p, 0.0F);
  EXPECT_EQ(defaults.repetition_penalty, 1.1F);
  EXPECT_EQ(defaults.eos_tokens, (Tokens{3, 7, 9}));
  EXPECT_EQ(must(defaults_from(R"({"eos_token_id": 2})")).eos_tokens, (Tokens{2, 7}));
}

TEST(GenerationDefaults, BringsValuesIntoTheSamplersTerms) {
  EXPECT_EQ(must(defaults_from(R"({"do_sample": false, "temperature": 0.6})")).temperature, 0.0F);
  EXPECT_EQ(must(defaults_from(R"({"temperature": 1e-9})")).temperature, 0.0F);
  EXPECT_EQ(must(defaults_from(R"({"temperature": null})")).temperature, std::nullopt);
  EXPECT_EQ(must(defaults_from(R"({"top_k": -1})")).top_k, 0);
  EXPECT_EQ(must(defaults_from(R"({"top_k": 24})")).top_k, 0);
}

TEST(GenerationDefaults, NamesAFieldWithABadValue) {
  for (const auto& [key, value] : Refusals{
           {"temperature", "-1"},
           {"temperature", "1e300"},
           {"top_p", "0"},
           {"top_p", "1.1"},
           {"top_k", "2147483648"},
           {"min_p", "2"},
           {"repetition_penalty", "0"},
           {"do_sample", "0"},
           {"eos_token_id", "[1, 24]"},
           {"eos_token_id", "\"</s>\""},
           {"eos_token_id", "[0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16]"},
       }) {
    const std::string field = "{\"" + key + "\": ";
    EXPECT_TRUE(fails_with(defaults_from(field + value + "}").status(),
                           {"/generation_config.json: " + key + ": "}));
  }
}

}  // namespace
}  // namespace takt
