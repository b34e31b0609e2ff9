// The files in data/ come from Hugging Face's tokenizers, by way of make_goldens.py.

#include "takt/text/tokenizer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "takt/text/detokenizer.h"

namespace takt {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Tokens = std::vector<TokenId>;
using Loaded = Result<std::unique_ptr<Tokenizer>>;

Json golden(const std::string& name) { return Json::parse(std::ifstream("text/data/" + name)); }

fs::path scratch_file() {
  return fs::temp_directory_path() / ("takt-text-" + std::to_string(getpid())) / "tokenizer.json";
}

Loaded load_text(const std::string& text, const std::string& config = "") {
  const fs::path folder = scratch_file().parent_path();
  fs::create_directory(folder);
  std::ofstream(scratch_file()) << text;
  if (!config.empty()) std::ofstream(folder / "tokenizer_config.json") << config;
  Loaded tokenizer = Tokenizer::load(scratch_file());
  fs::remove_all(folder);
  return tokenizer;
}

Loaded load_patched(const Json& patch) {
  static const Json base = golden("base.json");
  Json file = base;
  file.merge_patch(patch);
  return load_text(file.dump());
}

std::unique_ptr<Tokenizer> load_style(const std::string& name) {
  static const Json styles = golden("styles.json");
  return *load_patched(styles.at(name).at("patch"));
}

Loaded load_sentencepiece(const std::string& style, const std::string& config = "") {
  static const Json styles = golden("sentencepiece_styles.json");
  Json file = golden("sentencepiece_base.json");
  file.merge_patch(styles.at(style).at("patch"));
  return load_text(file.dump(), config);
}

// A patch that splits by `pattern` before ByteLevel.
Json split_by(const std::string& pattern) {
  Json patch = golden("styles.json").at("llama3").at("patch");
  patch["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern;
  return patch;
}

void expect_golden(const Tokenizer& tokenizer, const Json& expected) {
  const std::vector<std::string> texts = golden("texts.json").at("texts");
  ASSERT_EQ(texts.size(), expected.at("ids").size());
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(*tokenizer.encode(texts[i], true), expected.at("ids")[i].get<Tokens>()) << texts[i];
  }
  EXPECT_EQ(*tokenizer.encode(texts.at(2), false), expected.at("bare").get<Tokens>());
  for (const Json& decoding : expected.at("decodings")) {
    const Tokens tokens = decoding.at("ids");
    EXPECT_EQ(tokenizer.decode(tokens, false), decoding.at("kept").get<std::string>());
    EXPECT_EQ(tokenizer.decode(tokens, true), decoding.at("skipped").get<std::string>());
  }
}

void expect_refused(const Loaded& tokenizer, const std::string& cause) {
  ASSERT_FALSE(tokenizer.ok()) << cause;
  const std::string& message = tokenizer.status().message();
  EXPECT_NE(message.find(cause), std::string::npos) << message;
  EXPECT_TRUE(message.starts_with(scratch_file().string())) << message;
}

std::string repeat(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

TEST(Tokenizer, RealModelEqualsHuggingFace) {
  const char* folder = std::getenv("TAKT_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "TAKT_TEST_MODEL is not set";
  const Loaded tokenizer = Tokenizer::load(fs::path(folder) / "tokenizer.json");
  ASSERT_TRUE(tokenizer.ok()) << tokenizer.status().message();
  EXPECT_EQ((*tokenizer)->size(), 49152);
  expect_golden(**tokenizer, golden("smollm2.json"));
}

TEST(Tokenizer, EachStyleEqualsHuggingFace) {
  const Json styles = golden("styles.json");
  ASSERT_EQ(styles.size(), 14);
  for (const auto& [name, expected] : styles.items()) {
    SCOPED_TRACE(name);
    const Loaded tokenizer = load_patched(expected.at("patch"));
    ASSERT_TRUE(tokenizer.ok()) << tokenizer.status().message();
    expect_golden(**tokenizer, expected);
  }
}

TEST(Tokenizer, ReadsMergesAsStringsAndAModelWithoutAType) {
  const Json expected = golden("styles.json").at("gpt2");
  const Json pairs = golden("base.json").at("model").at("merges");
  Json patch = expected.at("patch");
  patch["model"] = {{"type", nullptr}, {"merges", Json::array({"#version: 0.2"})}};
  for (const Json& pair : pairs) {
    patch["model"]["merges"].push_back(pair[0].get<std::string>() + " " +
                                       pair[1].get<std::string>());
  }
  expect_golden(**load_patched(patch), expected);
}

TEST(Tokenizer, NeverTruncates) {
  const Loaded tokenizer = load_patched({{"truncation", {{"max_length", 2}}}});
  EXPECT_EQ((*tokenizer)->encode("<s><s><s>", true)->size(), 3);
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const auto tokenizer = load_style("qwen");
  for (const char* text : {"\xff", "ok\xf0\x9f", "\xed\xa0\x80"}) {
    EXPECT_EQ(tokenizer->encode(text, true).status().code(), StatusCode::kInvalidArgument);
  }
}

TEST(Tokenizer, SpecialTokensStayTextInPlainRanges) {
  for (const bool normalized : {false, true}) {
    Json patch = {{"normalizer", {{"type", "NFC"}}}};
    patch["added_tokens"] = {{{"content", "<s>"}, {"special", true}, {"normalized", normalized}},
                             {{"content", "<think>"}}};
    const auto tokenizer = *load_patched(patch);
    const auto without_specials = [&](std::string_view text, std::vector<ByteRange> plain) {
      const Tokens tokens = *tokenizer->encode(text, false, plain);
      return tokenizer->decode(tokens, true);
    };
    EXPECT_EQ(without_specials("<s>a<s>b<s>", {{3, 8}}), "a<s>b");
    EXPECT_EQ(without_specials("<s>1<s>2<s>", {{0, 1}, {5, 5}, {10, 11}}), "<s>12<s>");
    EXPECT_EQ(without_specials("e\u0301e\u0301<s>|<s>", {{6, 9}}), "éé<s>|");
    EXPECT_EQ(tokenizer->encode("<think>", false, std::vector<ByteRange>{{0, 7}})->size(), 1);
  }
}

TEST(Tokenizer, RefusesBadRanges) {
  const std::vector<std::vector<ByteRange>> cases = {
      {{0, 5}}, {{1, 0}}, {{0, 2}}, {{3, 4}, {0, 1}}};
  for (const auto& plain : cases)
    EXPECT_FALSE(Tokenizer::bytes()->encode("aéb", false, plain).ok());
}

TEST(Tokenizer, IdsItLacksAreEmpty) {
  const auto tokenizer = load_style("gpt2");
  for (const TokenId id : {-1, tokenizer->size(), INT32_MAX, INT32_MIN}) {
    EXPECT_EQ(tokenizer->token_bytes(id), "");
    EXPECT_FALSE(tokenizer->is_special(id));
  }
}

TEST(Tokenizer, StandInHasATokenForEachByte) {
  const auto tokenizer = Tokenizer::bytes();
  EXPECT_EQ(tokenizer->size(), 256);
  EXPECT_EQ(*tokenizer->encode(std::string("a \0é", 5), true), (Tokens{97, 32, 0, 0xc3, 0xa9}));
  EXPECT_EQ(tokenizer->decode(Tokens{0xc3, 0xa9, 260, 261, -1}, true), "éab");
}

TEST(Tokenizer, RoundTripsOnManyThreads) {
  const auto tokenizer = load_style("llama3");
  const auto round_trips = [&tokenizer](unsigned seed) {
    const std::vector<std::string> parts = {" ", "\n", "\r", "a", "The", "'s", "7",   "٣",
                                            "é", "鬱", "🦊", "=", "<s>", "<",  "\x04"};
    std::mt19937 random(seed);
    for (int i = 0; i < 500; ++i) {
      std::string text;
      for (size_t n = random() % 30; n > 0; --n) text += parts[random() % parts.size()];
      ASSERT_EQ(tokenizer->decode(*tokenizer->encode(text, false), false), text);
    }
  };
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, round_trips, seed));
  }
}

// Quadratic work at this size would run past the suite's time limit.
TEST(Tokenizer, EncodesMegabyteRuns) {
  for (const char* style : {"smollm", "qwen"}) {
    const auto tokenizer = load_style(style);
    for (const char* unit : {"a", " ", "\n ", "=", "7", "鬱蒼", "<s"}) {
      const std::string text = repeat(unit, 1 << 20) + "x";
      const Result<Tokens> tokens = tokenizer->encode(text, false);
      ASSERT_TRUE(tokens.ok()) << tokens.status().message();
      EXPECT_TRUE(tokenizer->decode(*tokens, false) == text) << style << " on " << unit;
    }
  }
}

TEST(Tokenizer, NormalizesAMegabyteOfMarks) {
  constexpr size_t kHalf = 1 << 19;
  const auto tokenizer = load_style("qwen");
  const Tokens tokens = *tokenizer->encode(repeat("\u0307\u0323", 2 * kHalf), false);
  EXPECT_TRUE(tokenizer->decode(tokens, false) ==
              repeat("\u0323", kHalf) + repeat("\u0307", kHalf));
}

TEST(Tokenizer, StripsAroundARunOfWhiteSpaceTokens) {
  const Loaded tokenizer = load_patched(
      Json::parse(R"({"added_tokens": [{"content": "\t\t", "lstrip": true, "rstrip": true}]})"));
  EXPECT_EQ((*tokenizer)->encode(std::string(1 << 20, '\t'), false)->size(), 1 << 19);
}

TEST(Tokenizer, RepeatedGroupOutgrowsTheJitStack) {
  const Loaded tokenizer = load_patched(split_by("(?:a|bc)+"));
  const std::string text = repeat("abc", 100'000);
  EXPECT_TRUE((*tokenizer)->decode(*(*tokenizer)->encode(text, false), false) == text);
}

TEST(Tokenizer, ExponentialPatternIsAnErrorNotAHang) {
  const Loaded tokenizer = load_patched(split_by(R"((?:a|aa)+\d)"));
  EXPECT_EQ((*tokenizer)->encode(std::string(100, 'a'), false).status().code(),
            StatusCode::kInvalidArgument);
}

TEST(SentencePiece, EachStyleEqualsHuggingFace) {
  const Json styles = golden("sentencepiece_styles.json");
  ASSERT_EQ(styles.size(), 9);
  for (const auto& [name, expected] : styles.items()) {
    SCOPED_TRACE(name);
    const Loaded tokenizer = load_sentencepiece(name);
    ASSERT_TRUE(tokenizer.ok()) << tokenizer.status().message();
    expect_golden(**tokenizer, expected);
  }
}

TEST(SentencePiece, OnlyAContinuationKeepsItsFirstSpace) {
  const auto tokenizer = *load_sentencepiece("llama2");
  const auto stream = [&](bool continues_text, Detokenizer::SpecialTokens special_tokens) {
    Detokenizer detokenizer(*tokenizer, continues_text, special_tokens);
    const Tokens tokens = *tokenizer->encode("two  three🦊", true);  // <s>, then ▁two
    std::string text;
    for (const TokenId token : tokens) text += detokenizer.push(token);
    return text + detokenizer.finish();
  };
  EXPECT_EQ(stream(true, Detokenizer::SpecialTokens::kSkip), " two  three🦊");
  EXPECT_EQ(stream(false, Detokenizer::SpecialTokens::kSkip), "two  three🦊");
  EXPECT_EQ(stream(false, Detokenizer::SpecialTokens::kKeep), "<s> two  three🦊");
}

TEST(SentencePiece, SpecialTokensStayTextInPlainRanges) {
  for (const char* style : {"llama2", "llama2_normalized_specials", "mistral"}) {
    const auto tokenizer = *load_sentencepiece(style);
    const std::vector<ByteRange> plain = {{4, 16}};
    const Tokens tokens = *tokenizer->encode("<s> a b </s> <s> </s>", false, plain);
    EXPECT_EQ(std::ranges::count_if(tokens, [&](TokenId id) { return tokenizer->is_special(id); }),
              2);
    EXPECT_EQ(tokens.front(), 0) << style;
    EXPECT_EQ(tokens.back(), 1) << style;
  }
}

TEST(SentencePiece, EncodesMegabyteRuns) {
  const auto tokenizer = *load_sentencepiece("mistral");
  for (const char* unit : {"a", " ", "鬱蒼", "two words "}) {
    const std::string text = "x" + repeat(unit, 1 << 20);
    EXPECT_TRUE(tokenizer->decode(*tokenizer->encode(text, true), true) == text) << unit;
  }
}

TEST(TokenizerConfig, TheLlamaClassDecidesTheEnds) {
  const std::string llama = R"({"tokenizer_class": "LlamaTokenizerFast", )";
  const std::vector<std::pair<std::string, Tokens>> cases = {
      {llama + R"("add_bos_token": false})", {}},
      {llama + R"("add_eos_token": true})", {0, 1}},
      {llama + R"("add_bos_token": true, "bos_token": {"content": "<unk>"}})", {2}},
      {llama + R"("add_bos_token": true, "bos_token": null})", {}},
      {llama + R"("bos_token": "<unk>"})", {0}},
      {R"({"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": false})", {0}},
  };
  for (const auto& [config, ends] : cases) {
    EXPECT_EQ(*(*load_sentencepiece("llama2", config))->encode("", true), ends) << config;
  }
  expect_refused(
      load_sentencepiece("llama2", llama + R"("add_bos_token": true, "bos_token": "<b>"})"),
      R"(lacks the token "<b>")");
  const std::string message = load_sentencepiece("llama2", "{").status().message();
  EXPECT_NE(message.find("tokenizer_config.json: not valid JSON"), std::string::npos) << message;
}

TEST(TokenizerFile, RefusesByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})", R"(model: type "Unigram")"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"ignore_merges": 1}})", "ignore_merges must be true or false"},
      {R"({"model": {"vocab": null}})", "model: vocab"},
      {R"({"model": {"vocab": {"a": -1}}})", R"(the id of "a")"},
      {R"({"model": {"vocab": {"a": 4294967297}}})", R"(the id of "a")"},
      {R"({"model": {"vocab": {"a": {"b": 1}}}})", R"(the id of "a")"},
      {R"({"model": {"vocab": {"a": 0}}})", "two tokens have the id 0"},
      {R"({"model": {"vocab": {"Ą": null}, "unk_token": "<unk>"}})", "unk_token"},
      {R"({"model": {"merges": "a b"}})", "merges must be a list"},
      {R"({"model": {"merges": ["ab"]}})", "entry 0 is not two tokens"},
      {R"({"model": {"merges": [["a", "b", "c"]]}})", "entry 0 is not two tokens"},
      {R"({"model": {"merges": [[["a", "b"]]]}})", "entry 0 is not two tokens"},
      {R"({"model": {"merges": ["~ ~"]}})", "not in the vocabulary"},
      {R"({"added_tokens": [7]})", "added_tokens: content"},
      {R"({"normalizer": {"type": "NFKC"}})", R"(normalizer: type "NFKC")"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}})",
       "a Replace whose pattern"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFC"}]}})",
       "a second NFC"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer: type "Whitespace")"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "replacement must be one character"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "odd"}})",
       R"(prepend_scheme "odd")"},
      {R"({"pre_tokenizer": {"type": "Sequence",
           "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}})",
       "after ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"String": "a"}, "behavior": "Odd"}})",
       R"(behavior "Odd")"},
      {R"({"post_processor": {"type": "BertProcessing"}})", R"(type "BertProcessing")"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "exactly once"},
      {R"({"post_processor": {"type": "TemplateProcessing",
           "single": [{"SpecialToken": {"id": "x"}}, {"Sequence": {}}],
           "special_tokens": {"x": {"ids": [9999]}}}})",
       "no token has the id 9999"},
      {R"({"decoder": {"type": "Fuse"}})", R"(decoder: starting with type "Fuse")"},
      {R"({"decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "_"},
           {"type": "Strip"}]}})",
       R"(type "Strip" at that place)"},
      {R"({"decoder": null})", "decoder: "},
  };
  for (const auto& [patch, cause] : cases) expect_refused(load_patched(Json::parse(patch)), cause);
}

TEST(TokenizerFile, RefusesPatternsThatPcre2WouldReadDifferently) {
  for (const char* pattern :
       {R"(\w+)", R"(\h)", "[a[b]]", "[a&&b]", "a{1,3}+", "a{,3}", "(?m:.)"}) {
    expect_refused(load_patched(split_by(pattern)), "is not supported in a pattern");
  }
  expect_refused(load_patched(split_by("(a")), "bad pattern");
}

TEST(TokenizerFile, RefusesDamagedFiles) {
  expect_refused(load_text(""), "not valid JSON");
  expect_refused(load_text(golden("base.json").dump().substr(0, 5000)), "not valid JSON");
  expect_refused(load_text("[]"), "model: vocab");
  expect_refused(load_text(R"({"ignored": )" + std::string(100'000, '[')), "nested over");
  expect_refused(Tokenizer::load(scratch_file()), "no such file");
  EXPECT_FALSE(Tokenizer::load("text/data").ok());

  fs::create_directory(scratch_file().parent_path());
  std::ofstream(scratch_file()) << "{";
  fs::resize_file(scratch_file(), size_t{129} << 20);
  expect_refused(Tokenizer::load(scratch_file()), "larger than 128 MiB");
  fs::remove_all(scratch_file().parent_path());
}

}  // namespace
}  // namespace takt
