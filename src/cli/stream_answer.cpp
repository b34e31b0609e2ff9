#include "stream_answer.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "takt/grpc/client.h"
#include "takt/http/client.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

// A model can be led to write anything, and escape sequences would command the terminal.
std::string for_terminal(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c < 0x20 && c != '\n' && c != '\t'; });
  return text;
}

void print_summary(const Finish& finish, const Usage& usage) {
  const Timing& timing = finish.timing;
  fmt::print(stderr, "{} prompt tokens ({} cached), {} generated, finish: {}\n",
             usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens,
             finish_name(finish));
  const std::string transfer =
      timing.transfer ? fmt::format("transfer {:.1f}, ", to_milliseconds(*timing.transfer)) : "";
  fmt::print(stderr, "TTFT {:.1f} ms (tokenize {:.1f}, {}queue {:.1f}, prefill {:.1f}), ",
             to_milliseconds(timing.ttft), to_milliseconds(timing.tokenize), transfer,
             to_milliseconds(timing.queue), to_milliseconds(timing.prefill));
  if (timing.tpot && timing.max_gap) {
    fmt::print(stderr, "{:.1f} tokens/s, worst gap {:.1f} ms, ", 1 / to_seconds(*timing.tpot),
               to_milliseconds(*timing.max_gap));
  }
  fmt::print(stderr, "total {:.1f} ms\n", to_milliseconds(timing.e2e));
}

}  // namespace

Result<std::string> stream_answer(const ClientOptions& options, Prompt prompt) {
  TAKT_ASSIGN_OR_RETURN(const ServerUrl url, parse_url(options.endpoint.url));
  GenerateInput input = options.input;
  if (!std::ranges::all_of(input.stop, is_valid_utf8)) {
    return invalid_argument("--stop is not valid UTF-8");
  }
  input.prompt = std::move(prompt);
  if (options.deadline) input.deadline = Clock::now() + *options.deadline;

  const bool terminal = isatty(STDOUT_FILENO) != 0;
  std::string text;
  std::optional<Delta> last;
  const auto generate = url.grpc ? generate_over_grpc : generate_over_http;
  const Status status = generate(options.endpoint, input, [&](const Delta& delta) {
    const bool reasoning_ends = last && !last->reasoning.empty() && !delta.text.empty();
    std::cerr << for_terminal(delta.reasoning) << (reasoning_ends ? "\n" : "");
    std::cout << (terminal ? for_terminal(delta.text) : delta.text) << std::flush;
    text += delta.text;
    if (!last || delta.finish || !delta.text.empty() || !delta.reasoning.empty()) last = delta;
    return std::cout.good();
  });
  if (last) std::cout << '\n' << std::flush;
  if (!std::cout.good()) return internal_error("cannot write to standard output");
  if (status.code() == StatusCode::kUnavailable) {
    return status.within("the server at " + url.authority() + " is not available");
  }
  TAKT_RETURN_IF_ERROR(status);
  if (!last || !last->finish) return internal_error("the stream ended without a finish reason");
  print_summary(*last->finish, last->usage);
  return text;
}

}  // namespace takt
