#include "takt/model/checkpoint.h"

#include <array>
#include <cmath>
#include <fstream>
#include <iterator>
#include <limits>

#include "tests/model/fixtures.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

constexpr const char* kSingle = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

Stored matrix_a() { return {"a", {2, 3}, {1, -2, 0.5F, 3, -0.25F, 96}}; }
Stored vector_b() { return {"b", {2}, {7, -8}}; }

std::vector<float> values_of(const Tensor& tensor) {
  std::vector<float> values(static_cast<size_t>(tensor.rows) * tensor.columns);
  tensor.read(0, values);
  return values;
}

template <typename T, size_t N>
Tensor tensor_over(const std::array<T, N>& elements, DataType type) {
  return {type, 1, N, {std::shared_ptr<void>(), reinterpret_cast<const std::byte*>(&elements)}};
}

Status open_status(const std::string& content) {
  const TemporaryFolder folder;
  folder.write(kSingle, content);
  return open_safetensors(folder.path()).status();
}

bool is_mapped(const std::filesystem::path& file) {
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator<char>(maps), {}).find(file) != std::string::npos;
}

TEST(Tensor, WidensEveryF16Exactly) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const std::array half = {static_cast<uint16_t>(bits)};
    const float found = values_of(tensor_over(half, DataType::kF16)).front();
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    double size =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) size = std::numeric_limits<double>::infinity();
    ASSERT_EQ(std::signbit(found), bits >= 0x8000) << bits;
    ASSERT_TRUE(exponent == 31 && fraction != 0 ? std::isnan(found) : std::abs(found) == size)
        << bits;
  }
}

TEST(Tensor, RoundsToTheNearestBf16FromAnyElementOn) {
  const std::array floats = {9.0F, 0x1.01p0F, 0x1.03p0F, 0x1.0101p0F};
  std::array<Bf16, 3> out{};
  tensor_over(floats, DataType::kF32).read(1, out);
  EXPECT_EQ(to_float(out[0]), 1);
  EXPECT_EQ(to_float(out[1]), 0x1.04p0F);
  EXPECT_EQ(to_float(out[2]), 0x1.02p0F);
}

TEST(Safetensors, ReadsEachType) {
  for (const char* type : {"BF16", "F16", "F32"}) {
    const TemporaryFolder folder;
    folder.write(kSingle, safetensors({matrix_a(), vector_b()}, type));
    const auto checkpoint = must(open_safetensors(folder.path()));
    EXPECT_EQ(values_of(must(checkpoint->matrix("a", 2, 3))), matrix_a().values) << type;
    EXPECT_EQ(values_of(must(checkpoint->vector("b", 2))), vector_b().values) << type;
  }
}

TEST(Safetensors, MapsATensorOnlyWhileItIsHeld) {
  const TemporaryFolder folder;
  folder.write(kSingle, safetensors({matrix_a()}));
  auto checkpoint = must(open_safetensors(folder.path()));
  const auto file = std::filesystem::canonical(folder.path() / kSingle);
  EXPECT_FALSE(is_mapped(file));
  Tensor tensor = must(checkpoint->matrix("a", 2, 3));
  checkpoint.reset();
  EXPECT_TRUE(is_mapped(file));
  EXPECT_EQ(values_of(tensor), matrix_a().values);
  tensor = {};
  EXPECT_FALSE(is_mapped(file));
}

TEST(Safetensors, NamesATensorThatIsMissingMisshapenOrLeftOver) {
  const TemporaryFolder folder;
  folder.write(kSingle, safetensors({matrix_a(), vector_b(), {"x.rotary_emb.inv_freq", {1}, {1}}}));
  const auto checkpoint = must(open_safetensors(folder.path()));
  EXPECT_TRUE(fails_with(checkpoint->vector("c", 2).status(), {kSingle, "\"c\" is missing"}));
  EXPECT_TRUE(fails_with(checkpoint->matrix("a", 3, 2).status(), {kSingle, "[2, 3]", "[3, 2]"}));
  EXPECT_TRUE(fails_with(checkpoint->vector("a", 6).status(), {kSingle, "[2, 3]", "[6]"}));
  must(checkpoint->matrix("a", 2, 3));
  EXPECT_TRUE(fails_with(checkpoint->check_all_used(), {kSingle, "\"b\" has no place"}));
  must(checkpoint->vector("b", 2));
  EXPECT_TRUE(checkpoint->check_all_used().ok());
}

TEST(Safetensors, NamesAFileCutAtAnyLength) {
  const std::string whole = safetensors({matrix_a(), vector_b()});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(fails_with(open_status(whole.substr(0, size)), {kSingle, "truncated"})) << size;
  }
  EXPECT_TRUE(fails_with(open_status(whole + "x"), {kSingle, "too long"}));

  const TemporaryFolder folder;
  folder.write(kSingle, whole);
  const auto checkpoint = must(open_safetensors(folder.path()));
  std::filesystem::resize_file(folder.path() / kSingle, whole.size() - 1);
  EXPECT_TRUE(fails_with(checkpoint->vector("b", 2).status(), {kSingle, "truncated"}));
}

TEST(Safetensors, NamesTheHeaderFieldAtFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("dtype": "I8")", R"(a.dtype: "I8" is not supported)"},
      {R"("dtype": null)", "a.dtype: missing"},
      {R"("shape": [-2])", "a.shape: expected"},
      {R"("shape": [2.5])", "a.shape: expected"},
      {R"("shape": [4294967296, 4294967296, 2])", "a.shape: too large"},
      {R"("shape": [1, 1, 1, 1, 1, 1, 1, 1, 2])", "a.shape: too many"},
      {R"("shape": [3])", "a.data_offsets: expected two offsets 6 bytes apart"},
      {R"("data_offsets": [4, 0])", "a.data_offsets: expected two"},
      {R"("data_offsets": [0])", "a.data_offsets: expected two"},
      {R"("data_offsets": [-4, 0])", "a.data_offsets: expected an integer"},
      {R"("data_offsets": [18446744073709551612, 0])", "a.data_offsets: expected an integer"},
      {R"("data_offsets": [2, 6])", "leave a gap"},
      {R"("x": 1}, "b": {"dtype": "F16", "shape": [1], "data_offsets": [2, 4])", "overlap"},
      {R"("x": 1}, "b\n": 3, "c": {"x": 1)", R"("b\x0a": expected an object)"},
      {R"("x": )" + std::string(100000, '['), "nested more than"},
  };
  const std::string start = R"({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4], )";
  EXPECT_TRUE(open_status(safetensors(start + R"("x": 1}})", "1234")).ok());
  for (const auto& [change, message] : cases) {
    EXPECT_TRUE(
        fails_with(open_status(safetensors(start + change + "}}", "1234")), {kSingle, message}));
  }
  EXPECT_TRUE(fails_with(open_status(little_endian(~0ULL, 8) + "{}"), {kSingle, "over the limit"}));
  EXPECT_TRUE(fails_with(open_status("version 1\noid sha256:0\n"), {kSingle, "Git LFS"}));
}

TEST(Safetensors, AnyDamagedByteOfTheHeaderGivesAnErrorOrTheRightValues) {
  const std::string whole = safetensors({matrix_a(), vector_b()}, "F32");
  const TemporaryFolder folder;
  for (size_t i = 0; i < whole.size() - (8 * sizeof(float)); ++i) {
    for (const char damage : {'\0', '9', '-', '"', '\xff'}) {
      std::string damaged = whole;
      damaged[i] = damage;
      folder.write(kSingle, damaged);
      const auto checkpoint = open_safetensors(folder.path());
      const auto tensor = checkpoint.ok() ? (*checkpoint)->matrix("a", 2, 3) : checkpoint.status();
      ASSERT_TRUE(tensor.ok() ? values_of(*tensor) == matrix_a().values
                              : fails_with(tensor.status(), {kSingle}))
          << "byte " << i;
    }
  }
}

TEST(Safetensors, NamesAShardThatIsMissingTruncatedOrWrong) {
  const TemporaryFolder folder;
  const auto status = [&] { return open_safetensors(folder.path()).status(); };
  folder.write(kIndex, R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})");
  folder.write("one.safetensors", safetensors({matrix_a()}));
  EXPECT_TRUE(fails_with(status(), {"two.safetensors: No such file"}));
  const std::string second = safetensors({vector_b()});
  folder.write("two.safetensors", second.substr(0, second.size() - 1));
  EXPECT_TRUE(fails_with(status(), {"two.safetensors: truncated"}));
  folder.write("two.safetensors", safetensors({{"c", {1}, {1}}}));
  EXPECT_TRUE(fails_with(status(), {kIndex, "weight_map.b: not in two.safetensors"}));
  folder.write("two.safetensors", safetensors({matrix_a(), vector_b()}));
  EXPECT_TRUE(fails_with(status(), {kIndex, "both one.safetensors and two.safetensors"}));
  folder.write("two.safetensors", second);
  EXPECT_TRUE(status().ok());
  folder.write(kIndex, "{}");
  EXPECT_TRUE(fails_with(status(), {kIndex, "weight_map: missing"}));
}

TEST(Safetensors, AShardNameCannotLeaveTheFolder) {
  const TemporaryFolder outer;
  outer.write("outside", safetensors({matrix_a()}));
  std::filesystem::create_directory(outer.path() / "model");
  for (const std::string& name : std::vector<std::string>{
           "../outside", (outer.path() / "outside").string(), "..", "", R"(a\u0000b)"}) {
    outer.write(std::string("model/") + kIndex, R"({"weight_map": {"a": ")" + name + "\"}}");
    EXPECT_TRUE(fails_with(open_safetensors(outer.path() / "model").status(),
                           {kIndex, "weight_map.a: ", "not the name of a file in this folder"}));
  }
}

TEST(Safetensors, SaysWhatAFolderLacks) {
  const TemporaryFolder folder;
  const auto status = [&] { return open_safetensors(folder.path()).status(); };
  EXPECT_TRUE(fails_with(status(), {folder.path().string(), "no model.safetensors"}));
  folder.write("pytorch_model.bin", "");
  EXPECT_TRUE(fails_with(status(), {"pytorch_model.bin: ", "not supported"}));
}

TEST(DummyCheckpoint, IsRepeatableAndOfTheUsualScale) {
  const auto checkpoint = dummy_checkpoint();
  const Tensor small = must(checkpoint->matrix("a", 4, 64));
  const std::vector<float> large = values_of(must(checkpoint->matrix("b", 2100, 1024)));
  EXPECT_EQ(values_of(small), values_of(must(dummy_checkpoint()->matrix("a", 4, 64))));
  EXPECT_NE(values_of(small), values_of(must(checkpoint->matrix("c", 4, 64))));
  double sum = 0;
  double squares = 0;
  for (const double value : large) {
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(large.size());
  EXPECT_NEAR(sum / count, 0, 1e-4);
  EXPECT_NEAR(std::sqrt(squares / count), 0.02, 1e-4);
}

}  // namespace
}  // namespace takt
