// The first byte picks the format, the second the size of the pieces, and the rest is the answer.

#include "fuzz.h"
#include "tests/text/reply.h"

void takt::fuzz(std::string_view input) {
  if (input.size() < 3) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  const ReplyFormat format{.tools = static_cast<ToolFormat>((choice & 3) % 3),
                           .tool_names = {"f", "get"},
                           .reasoning = (choice & 4) != 0,
                           .starts_in_reasoning = (choice & 8) != 0};
  const std::string_view answer = input.substr(2);
  const Reply reply = parse_reply(format, answer, answer.size());
  TAKT_CHECK(reply == parse_reply(format, answer, 1 + (input[1] & 15)));

  const bool thinks = format.starts_in_reasoning ||
                      (format.reasoning && answer.find("<think>") != std::string_view::npos);
  if (reply.calls.empty() && !thinks) TAKT_CHECK(reply.text == to_valid_utf8(answer));
  for (const auto& [name, arguments] : reply.calls) {
    TAKT_CHECK((name == "f" || name == "get") && arguments.starts_with('{'));
    TAKT_CHECK(arguments == "{}" || to_valid_utf8(answer).find(arguments) != std::string::npos);
  }
}
