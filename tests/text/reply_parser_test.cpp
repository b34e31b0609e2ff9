#include "takt/text/reply_parser.h"

#include <gtest/gtest.h>

#include <string>

#include "reply.h"

namespace takt {
namespace {

ReplyFormat hermes() { return {ToolFormat::kHermes, {"f", "get"}, true}; }
ReplyFormat llama() { return {ToolFormat::kLlama3, {"f", "get"}}; }

void expect_reply(const ReplyFormat& format, const std::string& answer, const Reply& expected) {
  for (size_t piece_bytes = 1; piece_bytes <= answer.size(); ++piece_bytes) {
    SCOPED_TRACE(answer + " in pieces of " + std::to_string(piece_bytes));
    const Reply reply = parse_reply(format, answer, piece_bytes);
    ASSERT_EQ(reply.text, expected.text);
    ASSERT_EQ(reply.calls, expected.calls);
    ASSERT_EQ(reply.reasoning, expected.reasoning);
  }
}

TEST(ReplyParser, DetectsTheFormat) {
  EXPECT_EQ(detect_tool_format("{{ '<tool_call>\\n' }}"), ToolFormat::kHermes);
  EXPECT_EQ(detect_tool_format(R"(<|start_header_id|>{{ m.tool_calls }}"parameters": )"),
            ToolFormat::kLlama3);
  EXPECT_EQ(detect_tool_format("<|start_header_id|>{{ m.content }}"), ToolFormat::kNone);
  EXPECT_EQ(detect_tool_format("<tool_call><function={{ name }}>"), ToolFormat::kNone);
}

TEST(ReplyParser, WithoutAFormatHoldsNothingBack) {
  ReplyParser parser({});
  for (const char* piece : {" ", "<", "think>", "a\n", R"(<tool_call>{"name": "f"})"}) {
    EXPECT_EQ(parser.push(piece).text, piece);
  }
}

TEST(ReplyParser, SeparatesReasoning) {
  const ReplyFormat thinks{.reasoning = true};
  expect_reply(thinks, "\n<think>\né <\n\nb\n</think>\n\n  🦊 </think> ",
               {.text = "  🦊 </think> ", .reasoning = "é <\n\nb"});
  expect_reply(thinks, "<think>\n\n</think>\n\nHi", {.text = "Hi"});
  expect_reply(thinks, "<think>cut </thi", {.reasoning = "cut </thi"});
  expect_reply(thinks, " Use <think>a</think>", {.text = " Use <think>a</think>"});
  const ReplyFormat opened{.reasoning = true, .starts_in_reasoning = true};
  expect_reply(opened, "\na</think>b", {.text = "b", .reasoning = "a"});
  expect_reply(opened, "<think>a</think>b", {.text = "b", .reasoning = "a"});
}

TEST(ReplyParser, ReadsHermesCalls) {
  expect_reply(hermes(), R"(<think>a <tool_call>{"name": "f"}</think>

Let me see.
<tool_call>
{"name": "get", "arguments": {"q": "鬱 </tool_call> \"}\\", "n": [1, {}]}}
</tool_call>
<tool_call>{"arguments":{"name":"get"},"type":"function","name":"f","n":1}</tool_call>
<tool_call>{"name": "f"}</tool_call>
Done.)",
               {.text = "Let me see.\nDone.",
                .calls = {{"get", R"({"q": "鬱 </tool_call> \"}\\", "n": [1, {}]})"},
                          {"f", R"({"name":"get"})"},
                          {"f", "{}"}},
                .reasoning = R"(a <tool_call>{"name": "f"})"});
}

TEST(ReplyParser, ReadsLlamaCalls) {
  expect_reply(llama(),
               R"( {"name": "f", "parameters": {"a": ";"}}; {"name": "get", "arguments": {}} )",
               {.calls = {{"f", R"({"a": ";"})"}, {"get", "{}"}}});
  expect_reply(llama(), R"(Ok <|python_tag|>{"type": "function", "name": "f", "parameters": {}})",
               {.text = "Ok", .calls = {{"f", "{}"}}});
}

TEST(ReplyParser, WhatIsNoCallIsTextInFull) {
  for (const std::string object :
       {R"({"name": "other", "arguments": {}})", R"({"arguments": {"a": 1}, "name": "other"})",
        R"({"arguments": {"a": 1}})", R"({"name": "f", "arguments": "{}"})", R"({"name": 1})",
        R"({"name": "f", "age": 3})", R"({"name": "f")", "{}", "[1]", "f(é=1)", ""}) {
    for (const std::string& answer : {" <tool_call>\n" + object + "\n</tool_call>\n",
                                      "<tool_call>" + object, object + "<tool_ca"}) {
      expect_reply(hermes(), answer, {.text = answer});
    }
    for (const std::string& answer : {" " + object + " ", "<|python_tag|>" + object}) {
      expect_reply(llama(), answer, {.text = answer});
    }
  }
  const std::string quoted = R"(Send {"name": "f", "parameters": {}})";
  expect_reply(llama(), quoted, {.text = quoted});
}

TEST(ReplyParser, ACallThatBreaksOffKeepsWhatItHad) {
  const std::string start = R"(<tool_call>{"name": "f", "arguments": {"a": 1)";
  expect_reply(hermes(), start, {.calls = {{"f", R"({"a": 1)"}}});
  expect_reply(hermes(), start + "</tool_call>b", {.text = "b", .calls = {{"f", R"({"a": 1)"}}});
  expect_reply(hermes(), start + "}\n</tool_call>", {.calls = {{"f", R"({"a": 1})"}}});
  expect_reply(hermes(), start + "}, oops", {.text = ", oops", .calls = {{"f", R"({"a": 1})"}}});
  expect_reply(hermes(), "<tool_call>" + start + "}}",
               {.text = "<tool_call>", .calls = {{"f", R"({"a": 1})"}}});
}

TEST(ReplyParser, StreamsArgumentsAndOrdinaryJson) {
  ReplyParser parser(llama());
  EXPECT_EQ(parser.push(R"({"name": "f", "parameters": {"a)").tool_calls.at(0).arguments, "{\"a");
  EXPECT_EQ(parser.push(R"(": "b)").tool_calls.at(0).arguments, R"(": "b)");
  EXPECT_EQ(ReplyParser(llama()).push(R"({"city": "Ro)").text, R"({"city": "Ro)");
}

TEST(ReplyParser, BoundsNesting) {
  const Reply reply =
      parse_reply(llama(), R"({"name": "f", "parameters": {"a": )" + std::string(1000, '['), 7);
  EXPECT_EQ(reply.calls.at(0).second, R"({"a": )" + std::string(127, '['));
  EXPECT_EQ(reply.text, std::string(1000 - 127, '['));
}

// Quadratic work at this size would run past the suite's time limit.
TEST(ReplyParser, TakesAMegabyteThatItHoldsBack) {
  for (const char* unit : {" ", "<", "<tool_call>", "a"}) {
    std::string answer = *unit == 'a' ? R"(<tool_call>{"arguments": {")" : "";
    while (answer.size() < (1 << 20)) answer += unit;
    EXPECT_TRUE(parse_reply(hermes(), answer, 16).text == answer) << unit;
  }
}

}  // namespace
}  // namespace takt
