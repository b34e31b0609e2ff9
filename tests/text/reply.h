#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "takt/core/check.h"
#include "takt/text/reply_parser.h"
#include "takt/text/utf8.h"

namespace takt {

// The deltas of an answer joined, as a client would.
struct Reply {
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;  // name and arguments
  std::string reasoning;

  bool operator==(const Reply&) const = default;

  void add(const ReplyDelta& delta) {
    TAKT_CHECK(is_valid_utf8(delta.text) && is_valid_utf8(delta.reasoning));
    text += delta.text;
    reasoning += delta.reasoning;
    for (const ToolCallDelta& call : delta.tool_calls) {
      if (!call.name.empty()) calls.emplace_back(call.name, "");
      TAKT_CHECK(!calls.empty() && call.index + 1 == std::ssize(calls));
      TAKT_CHECK(is_valid_utf8(call.arguments));
      calls.back().second += call.arguments;
    }
  }
};

inline Reply parse_reply(const ReplyFormat& format, std::string_view answer, size_t piece_bytes) {
  ReplyParser parser(format);
  Reply reply;
  for (size_t at = 0; at < answer.size(); at += piece_bytes) {
    reply.add(parser.push(answer.substr(at, piece_bytes)));
  }
  reply.add(parser.finish());
  TAKT_CHECK(parser.called_tools() == !reply.calls.empty());
  return reply;
}

}  // namespace takt
