#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "takt/text/detokenizer.h"
#include "takt/text/stop_matcher.h"
#include "takt/text/tokenizer.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

using Strings = std::vector<std::string>;

TEST(Utf8, AcceptsTheEdgesOfEachLength) {
  for (const char* text : {"", "\x7f", "\u0080", "\u07ff", "\u0800", "\ud7ff", "\ue000", "\uffff",
                           "\U00010000", "\U0010ffff"}) {
    EXPECT_TRUE(is_valid_utf8(text)) << text;
    EXPECT_EQ(to_valid_utf8(text), text);
    EXPECT_EQ(incomplete_utf8_suffix(text), 0);
  }
}

TEST(Utf8, ReplacesEachMaximalSubpart) {
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x80", 1},         {"\xc1\xbf", 2},         {"\xe0\x9f\xbf", 3},     {"\xed\xa0\x80", 3},
      {"\xf0\x9f\xa6", 1}, {"\xf0\x8f\xbf\xbf", 4}, {"\xf4\x90\x80\x80", 4}, {"\xf5\x80", 2},
      {"\xe1\x80\xc2", 2}};
  for (const auto& [bytes, count] : cases) {
    std::string expected;
    for (int i = 0; i < count; ++i) expected += "\ufffd";
    EXPECT_FALSE(is_valid_utf8(bytes));
    EXPECT_EQ(to_valid_utf8("<" + bytes + ">"), "<" + expected + ">");
  }
}

Strings stream_bytes(std::string_view bytes) {
  const auto tokenizer = Tokenizer::bytes();
  Detokenizer detokenizer(*tokenizer);
  Strings pieces;
  for (const char byte : bytes) pieces.push_back(detokenizer.push(static_cast<uint8_t>(byte)));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

TEST(Detokenizer, GivesEachCharacterWithItsLastByte) {
  EXPECT_EQ(stream_bytes("鬱🦊é"), (Strings{"", "", "鬱", "", "", "", "🦊", "", "é", ""}));
}

TEST(Detokenizer, EndsInsideACharacter) {
  EXPECT_EQ(stream_bytes("鬱\xf0\x9f"), (Strings{"", "", "鬱", "", "", "\ufffd"}));
}

TEST(Detokenizer, HoldsNothingThatCannotBecomeACharacter) {
  EXPECT_EQ(stream_bytes("\x80\xf0!"), (Strings{"\ufffd", "", "\ufffd!", ""}));
}

TEST(Detokenizer, PiecesAreValidAndJoinToTheWhole) {
  const auto tokenizer = Tokenizer::load("text/data/base.json");
  ASSERT_TRUE(tokenizer.ok()) << tokenizer.status().message();
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    Detokenizer detokenizer(**tokenizer);
    std::vector<TokenId> tokens;
    std::string joined;
    for (int i = 0; i < 30; ++i) {
      // Special tokens and padding fall inside characters too.
      tokens.push_back(static_cast<TokenId>(random() % (random() % 8 == 0 ? 2 : 720)));
      const std::string piece = detokenizer.push(tokens.back());
      ASSERT_TRUE(is_valid_utf8(piece)) << "seed " << seed;
      joined += piece;
    }
    ASSERT_EQ(joined + detokenizer.finish(), (*tokenizer)->decode(tokens, true)) << "seed " << seed;
  }
}

// The text of each push, then "STOP" or what finish() gives.
Strings match(const Strings& stops, const Strings& pieces, size_t first_that_may_stop = 0) {
  StopMatcher matcher(stops);
  Strings texts;
  for (const std::string& piece : pieces) {
    const auto [text, stopped] = matcher.push(piece, texts.size() >= first_that_may_stop);
    texts.push_back(text);
    if (stopped) {
      texts.push_back("STOP" + matcher.push("more", true).text + matcher.finish());
      return texts;
    }
  }
  texts.push_back(matcher.finish());
  return texts;
}

TEST(StopMatcher, StopsAcrossPieces) {
  EXPECT_EQ(match({"END"}, {"ok", " E", "N", "D!"}), (Strings{"ok", " ", "", "", "STOP"}));
}

TEST(StopMatcher, GivesBackWhatItHeldAtTheEnd) {
  EXPECT_EQ(match({"END"}, {"ok", " E", "N"}), (Strings{"ok", " ", "", "EN"}));
}

TEST(StopMatcher, FindsAMatchThatBeginsInsideAFailedOne) {
  EXPECT_EQ(match({"aab"}, {"a", "a", "a", "b"}), (Strings{"", "", "a", "", "STOP"}));
}

TEST(StopMatcher, TakesTheSoonestEndThenTheLongest) {
  EXPECT_EQ(match({"abcd", "bc"}, {"abcd"}), (Strings{"a", "STOP"}));
  EXPECT_EQ(match({"c", "bc"}, {"abcd"}), (Strings{"a", "STOP"}));
}

TEST(StopMatcher, LetsMatchesPassUntilItMayStop) {
  EXPECT_EQ(match({"\n\n"}, {"a\n\n", "b\n", "\nc"}, 2), (Strings{"a\n", "\nb", "", "STOP"}));
}

TEST(StopMatcher, IgnoresEmptyAndInvalidStops) {
  EXPECT_EQ(match({"", "\xa9"}, {"é"}), (Strings{"é", ""}));
}

// A quadratic matcher would run past the suite's time limit.
TEST(StopMatcher, LongStopOnLongText) {
  constexpr size_t kLength = 1'000'000;
  StopMatcher matcher({std::string(kLength, 'a') + "b"});
  size_t released = 0;
  for (size_t i = 0; i < 2 * kLength; ++i) released += matcher.push("a", true).text.size();
  EXPECT_EQ(released, kLength);
  EXPECT_TRUE(matcher.push("b", true).stopped);
}

// match() by brute force.
Strings reference_match(const Strings& stops, const Strings& pieces, size_t first_that_may_stop) {
  Strings texts;
  std::string seen;
  size_t released = 0;
  const auto release_all_but = [&](size_t held) {
    texts.push_back(seen.substr(released, seen.size() - held - released));
    released = seen.size() - held;
  };
  for (const std::string& piece : pieces) {
    for (const char byte : piece) {
      seen += byte;
      size_t longest = 0;
      for (const std::string& stop : stops) {
        if (seen.ends_with(stop)) longest = std::max(longest, stop.size());
      }
      if (longest == 0 || texts.size() < first_that_may_stop) continue;
      release_all_but(longest);
      texts.emplace_back("STOP");
      return texts;
    }
    size_t held = 0;
    for (const std::string& stop : stops) {
      for (size_t n = 1; n < stop.size(); ++n) {
        if (seen.ends_with(stop.substr(0, n))) held = std::max(held, n);
      }
    }
    release_all_but(held);
  }
  release_all_but(0);
  return texts;
}

TEST(StopMatcher, EqualsBruteForce) {
  const Strings alphabet = {"a", "a", "b", "é", "è"};  // the last two share a first byte
  int stopped = 0;
  for (unsigned seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](size_t count, size_t shortest) {
      Strings strings(count);
      for (std::string& text : strings) {
        for (size_t n = shortest + (random() % 5); n > 0; --n) text += alphabet[random() % 5];
      }
      return strings;
    };
    const Strings stops = draw(1 + (random() % 3), 1);
    const Strings pieces = draw(10, 0);
    const size_t first_that_may_stop = random() % 10;
    const Strings texts = match(stops, pieces, first_that_may_stop);
    ASSERT_EQ(texts, reference_match(stops, pieces, first_that_may_stop)) << "seed " << seed;
    ASSERT_TRUE(std::ranges::all_of(texts, is_valid_utf8)) << "seed " << seed;
    stopped += texts.back() == "STOP" ? 1 : 0;
  }
  EXPECT_GT(stopped, 1000);
  EXPECT_LT(stopped, 4000);
}

}  // namespace
}  // namespace takt
