#include "takt/service/validate.h"

#include <gtest/gtest.h>

namespace takt {
namespace {

class Validate : public testing::Test {
 protected:
  Request accepted() const {
    const Result<ValidRequest> valid = validate(input, model, 99);
    EXPECT_TRUE(valid.ok()) << valid.status().message();
    return valid.ok() ? valid->request : Request{};
  }

  std::string refusal() const { return validate(input, model, 99).status().message(); }

  std::unique_ptr<Tokenizer> tokenizer = Tokenizer::bytes();
  ServedModel model{.name = "m",
                    .tokenizer = tokenizer.get(),
                    .vocabulary_size = 300,
                    .max_model_len = 100,
                    .max_output_tokens = 20,
                    .eos_tokens = {257, 256},
                    .defaults = {.temperature = 0.5F, .top_k = 7}};
  GenerateInput input{.prompt = "abcd"};
};

TEST_F(Validate, UnsetFieldsComeFromTheModelAndZeroIsAValue) {
  EXPECT_EQ(accepted().sampling.temperature, 0.5F);
  EXPECT_EQ(accepted().sampling.top_k, 7);
  EXPECT_EQ(accepted().sampling.seed, 99U);
  input.temperature = 0;
  input.top_k = 0;
  input.seed = 0;
  EXPECT_EQ(accepted().sampling.temperature, 0);
  EXPECT_EQ(accepted().sampling.top_k, 0);
  EXPECT_EQ(accepted().sampling.seed, 0U);
}

TEST_F(Validate, ExtremesAreClampedAndNeverWrap) {
  input.top_k = (int64_t{1} << 32) + 5;
  input.temperature = 1e-30;
  input.top_p = 1e-300;
  EXPECT_EQ(accepted().sampling.top_k, 0);
  EXPECT_EQ(accepted().sampling.temperature, 0);
  EXPECT_GT(accepted().sampling.top_p, 0);
}

TEST_F(Validate, TheDefaultLengthFitsTheContextAndTheMinimum) {
  EXPECT_EQ(accepted().max_tokens, 20);
  input.min_tokens = 30;
  EXPECT_EQ(accepted().max_tokens, 30);
  input.min_tokens.reset();
  input.prompt = std::string(99, 'x');
  EXPECT_EQ(accepted().max_tokens, 1);
}

TEST_F(Validate, WhatPassesTheContextIsRefusedWithTheNumbers) {
  input.max_tokens = 96;
  EXPECT_EQ(accepted().max_tokens, 96);
  input.max_tokens = 97;
  EXPECT_EQ(refusal(),
            "This model's maximum context length is 100 tokens (max-model-len), and a prompt of 4 "
            "tokens leaves 96, but max_tokens is 97");
  input.max_tokens = 5;
  input.min_tokens = 6;
  EXPECT_EQ(refusal(), "min_tokens must be from 0 to 5, not 6");
}

TEST_F(Validate, EveryEosTokenStopsUnlessIgnored) {
  input.stop_token_ids = {256, 3, 3};
  EXPECT_EQ(accepted().stop_tokens, (std::vector<TokenId>{3, 256, 257}));
  input.ignore_eos = true;
  EXPECT_EQ(accepted().stop_tokens, (std::vector<TokenId>{3, 256}));
}

TEST_F(Validate, ATokenThatOnlyTheTokenizerKnowsIsRefused) {
  model.vocabulary_size = 100;
  EXPECT_EQ(refusal(), "prompt holds token id 100; the model's ids are from 0 to 99");
}

}  // namespace
}  // namespace takt
