// Checkpoints in FP8, and the quantized formats that are refused.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "tests/model/fixtures.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

Status status_of(const std::string& quantization) {
  const TemporaryFolder folder;
  folder.write("config.json", config_json(R"("quantization_config": {)" + quantization + "}"));
  return read_model_config(folder.path()).status();
}

std::string compressed(const std::string& weights, const std::string& rest = {}) {
  return R"("quant_method": "compressed-tensors", "format": "float-quantized", "config_groups":
            {"group_0": {"weights": {"type": "float", "num_bits": 8, )" +
         weights + "}}}" + rest;
}

TEST(Quantized, AcceptsEachSpellingOfFp8) {
  for (const std::string& text : std::initializer_list<std::string>{
           R"("quant_method": "fp8", "activation_scheme": "static")",
           R"("quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128])",
           compressed(R"("strategy": "tensor")", R"(, "format": "naive-quantized")"),
           compressed(R"("strategy": "channel", "block_structure": null)",
                      R"(, "sparsity_config": {"format": "dense"}, "transform_config": {})"),
           compressed(R"("strategy": "block", "block_structure": [128, 128])")}) {
    EXPECT_EQ(status_of(text).message(), "") << text;
  }
}

TEST(Quantized, RefusesOtherFormatsByName) {
  const std::string channel = R"("strategy": "channel")";
  for (const auto& [text, message] : std::initializer_list<std::pair<std::string, std::string>>{
           {R"("quant_method": "awq")", R"(quant_method: "awq" is not supported)"},
           {R"("load_in_4bit": true)", "quant_method: missing"},
           {R"("quant_method": "fp8", "fmt": "e5m2")", R"(fmt: "e5m2" is not)"},
           {R"("quant_method": "fp8", "weight_block_size": [1, 32])", "weight_block_size: only"},
           {compressed(channel, R"(, "format": "pack-quantized")"), R"("pack-quantized" is not)"},
           {compressed(R"("type": "int")"), R"(group_0.weights.type: "int" is not)"},
           {compressed(R"("num_bits": 4)"), "num_bits: 4 is not"},
           {compressed(R"("symmetric": false)"), "symmetric: only true"},
           {compressed(R"("strategy": "group")"), R"(strategy: "group" is not)"},
           {compressed(R"("block_structure": [64, 64])"), "block_structure: only"},
           {compressed(channel, R"(, "sparsity_config": {"format": "sparse-bitmask"})"),
            "sparsity_config: not supported"},
           {compressed(channel, R"(, "transform_config": {"config_groups": {}})"),
            "transform_config: not supported"}}) {
    EXPECT_TRUE(fails_with(status_of(text), {"config.json: quantization_config.", message}));
  }
}

constexpr int32_t kRows = 130;
constexpr int32_t kColumns = 257;

// Every code in turn.
uint32_t code_at(int32_t index) { return index % 256; }

float value_of(uint32_t code) {
  const int exponent = static_cast<int>(code >> 3 & 15);
  const auto fraction = static_cast<float>(code & 7);
  const float size =
      exponent == 0 ? std::ldexp(fraction / 8, -6) : std::ldexp(1 + (fraction / 8), exponent - 7);
  if ((code & 0x7f) == 0x7f) return NAN;
  return code < 0x80 ? size : -size;
}

// A matrix "a.weight", an input scale, and scales 1, 2, 3... unless `first` is another.
class Fp8Folder : public TemporaryFolder {
 public:
  Fp8Folder(const std::string& scale_name, const std::string& shape, int32_t count,
            const std::string& type = "F32", float first = 1) {
    std::string codes;
    for (int32_t i = 0; i < kRows * kColumns; ++i) codes += static_cast<char>(code_at(i));
    add("a.weight", "F8_E4M3", "130, 257", codes);
    add("a.input_scale", "F32", "", encode(1, "F32"));
    std::string scales;
    for (int32_t i = 0; i < count; ++i) scales += encode(first + static_cast<float>(i), type);
    add(scale_name, type, shape, type == "F8_E4M3" ? std::string(count, 1) : scales);
    write("model.safetensors", safetensors(header_ + "}", data_));
  }

  Result<Tensor> matrix() const {
    const auto checkpoint = must(open_safetensors(path()));
    TAKT_ASSIGN_OR_RETURN(Tensor tensor, checkpoint->matrix("a.weight", kRows, kColumns));
    TAKT_RETURN_IF_ERROR(checkpoint->check_all_used());
    return tensor;
  }

 private:
  void add(const std::string& name, const std::string& type, const std::string& shape,
           const std::string& bytes) {
    header_ += ", \"" + name + R"(": {"dtype": ")" + type + R"(", "shape": [)" + shape +
               R"(], "data_offsets": [)" + std::to_string(data_.size()) + ", " +
               std::to_string(data_.size() + bytes.size()) + "]}";
    data_ += bytes;
  }

  std::string header_ = R"({"__metadata__": {})";
  std::string data_;
};

// From the middle of a row on, so that a read crosses blocks and rows.
void check_values(const Fp8Folder& folder, const std::function<int(int, int)>& scale) {
  constexpr int32_t kFirst = 100;
  const Tensor tensor = must(folder.matrix());
  std::vector<float> values((kRows * kColumns) - kFirst);
  std::vector<Bf16> rounded(values.size());
  tensor.read(kFirst, std::span(values));
  tensor.read(kFirst, std::span(rounded));
  for (int32_t i = kFirst; i < kRows * kColumns; ++i) {
    const float wanted =
        value_of(code_at(i)) * static_cast<float>(scale(i / kColumns, i % kColumns));
    if (std::isnan(wanted)) {
      ASSERT_TRUE(std::isnan(values[i - kFirst]) && std::isnan(to_float(rounded[i - kFirst]))) << i;
    } else {
      ASSERT_EQ(values[i - kFirst], wanted) << i;
      ASSERT_EQ(rounded[i - kFirst].bits, to_bf16(wanted).bits) << i;
    }
  }
}

TEST(Quantized, ScalesEachCodeByItsTensorRowOrBlock) {
  for (const char* shape : {"", "1", "1, 1"}) {
    check_values({"a.weight_scale", shape, 1, "BF16", 3}, [](int, int) { return 3; });
  }
  for (const char* shape : {"130", "130, 1"}) {
    check_values({"a.weight_scale", shape, kRows, "F16"}, [](int row, int) { return row + 1; });
  }
  for (const char* name : {"a.weight_scale", "a.weight_scale_inv"}) {
    check_values({name, "2, 3", 6},
                 [](int row, int column) { return (row / 128 * 3) + (column / 128) + 1; });
  }
}

TEST(Quantized, RefusesScalesThatAreMissingOrWrong) {
  const auto status = [](const Fp8Folder& folder) { return folder.matrix().status(); };
  EXPECT_TRUE(fails_with(status({"b.weight_scale", "", 1}), {R"("a.weight_scale" is missing)"}));
  for (const auto& [shape, count] :
       {std::pair{"3, 2", 6}, {"130, 3", 390}, {"2", 2}, {"0", 0}, {"1, 1, 2", 2}}) {
    EXPECT_TRUE(fails_with(status({"a.weight_scale", shape, count}),
                           {"model.safetensors", "a.weight_scale", "each of 2 x 3 blocks"}));
  }
  EXPECT_TRUE(fails_with(status({"a.weight_scale", "", 1, "F32", INFINITY}), {"not finite"}));
  EXPECT_TRUE(fails_with(status({"a.weight_scale", "", 1, "F8_E4M3"}), {"only a matrix"}));
}

}  // namespace
}  // namespace takt
