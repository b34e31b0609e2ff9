#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>

#include "takt/core/bf16.h"
#include "takt/core/quote.h"
#include "takt/core/sampling.h"
#include "takt/core/status.h"

namespace takt {
namespace {

Result<int> doubled(Result<std::unique_ptr<int>> input) {
  TAKT_ASSIGN_OR_RETURN(const auto value, std::move(input));
  return *value * 2;
}

TEST(Result, CarriesAValueOrTheFault) {
  EXPECT_EQ(*doubled(std::make_unique<int>(4)), 8);
  const Status fault = doubled(not_found("gone").within("a.json")).status();
  EXPECT_EQ(fault.code(), StatusCode::kNotFound);
  EXPECT_EQ(fault.message(), "a.json: gone");
}

TEST(Quote, KeepsOutsideTextOnOneBoundedLine) {
  EXPECT_EQ(quote("a\"b\n\x1b\xff"), R"("a\"b\x0a\x1b\xff")");
  EXPECT_EQ(quote(std::string(5000, 'x')), "\"" + std::string(100, 'x') + "\"...");
}

TEST(Bf16, RoundsToNearestEven) {
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_EQ(to_float(to_bf16(1 + 0x1.01p-8F)), 1 + 0x1p-7F);
  EXPECT_TRUE(std::isinf(to_float(to_bf16(std::numeric_limits<float>::max()))));
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Result, HoldsAnEmptyOptionalAsAValue) {
  const Result<std::optional<int>> result = std::nullopt;
  ASSERT_TRUE(result.ok());
  EXPECT_FALSE(result->has_value());
}

TEST(SamplingUniform, IsUniformOverSeedsPositionsAndTokens) {
  std::array<int, 16> counts{};
  for (uint64_t seed = 0; seed < 40; ++seed) {
    for (int position = 0; position < 40; ++position) {
      for (TokenId token = 0; token < 40; ++token) {
        const float value = sampling_uniform(sampling_key(seed, position), token);
        ASSERT_TRUE(value > 0 && value < 1);
        ++counts.at(static_cast<size_t>(value * 16));
      }
    }
  }
  // 4,000 expected in each, with a standard deviation of 61.
  for (const int count : counts) EXPECT_NEAR(count, 4000, 250);
}

}  // namespace
}  // namespace takt
