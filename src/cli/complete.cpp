#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iostream>

#include "commands.h"
#include "takt/core/quote.h"
#include "takt/grpc/client.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

constexpr size_t kMaxPromptBytes = size_t{256} << 20;

Result<std::string> grpc_target(std::string_view url) {
  constexpr std::string_view kScheme = "grpc://";
  std::string_view target = url.starts_with(kScheme) ? url.substr(kScheme.size()) : url;
  if (target.ends_with('/')) target.remove_suffix(1);
  if (target.empty() || target.find('/') != std::string_view::npos) {
    return invalid_argument("--url must look like grpc://HOST:PORT, not " + quote(url));
  }
  const bool has_port = !target.ends_with(']') && target.find(':') != std::string_view::npos;
  return std::string(target) + (has_port ? "" : ":50051");
}

Result<std::string> read_prompt(const std::string& argument) {
  if (argument != "-") return argument;
  std::string prompt;
  std::array<char, 65536> chunk{};
  while (std::cin.read(chunk.data(), chunk.size()).gcount() > 0) {
    prompt.append(chunk.data(), std::cin.gcount());
    if (prompt.size() > kMaxPromptBytes) return invalid_argument("the prompt is over 256 MiB");
  }
  return prompt;
}

// A model can be led to write anything, and escape sequences would command the terminal.
std::string for_terminal(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c < 0x20 && c != '\n' && c != '\t'; });
  return text;
}

void print_summary(const Finish& finish) {
  const Timing& timing = finish.timing;
  fmt::print(stderr, "{} prompt tokens ({} cached), {} generated, finish: {}\n",
             finish.usage.prompt_tokens, finish.usage.cached_tokens, finish.usage.completion_tokens,
             finish.reason == FinishReason::kStop ? "stop" : "length");
  fmt::print(stderr, "TTFT {:.1f} ms (tokenize {:.1f}, queue {:.1f}, prefill {:.1f}), ",
             to_milliseconds(timing.ttft), to_milliseconds(timing.tokenize),
             to_milliseconds(timing.queue), to_milliseconds(timing.prefill));
  if (timing.tpot && timing.max_gap) {
    fmt::print(stderr, "{:.1f} tokens/s, worst gap {:.1f} ms, ", 1 / to_seconds(*timing.tpot),
               to_milliseconds(*timing.max_gap));
  }
  fmt::print(stderr, "total {:.1f} ms\n", to_milliseconds(timing.e2e));
}

}  // namespace

Status complete(const CompleteOptions& options) {
  TAKT_ASSIGN_OR_RETURN(const std::string target, grpc_target(options.url));
  TAKT_ASSIGN_OR_RETURN(const std::string prompt, read_prompt(options.prompt));
  GenerateInput input = options.input;
  if (!is_valid_utf8(prompt)) return invalid_argument("the prompt is not valid UTF-8");
  if (!std::ranges::all_of(input.stop, is_valid_utf8)) {
    return invalid_argument("--stop is not valid UTF-8");
  }
  input.prompt = prompt;
  if (options.timeout_seconds) {
    input.deadline = Clock::now() + std::chrono::duration_cast<Duration>(
                                        std::chrono::duration<double>(*options.timeout_seconds));
  }

  const bool terminal = isatty(STDOUT_FILENO) != 0;
  bool began = false;
  std::optional<Finish> finish;
  const Status status = generate_over_grpc(target, input, [&](const Delta& delta) {
    began = true;
    finish = delta.finish;
    std::cout << (terminal ? for_terminal(delta.text) : delta.text) << std::flush;
    return std::cout.good();
  });
  if (began) std::cout << '\n' << std::flush;
  if (!std::cout.good()) return internal_error("cannot write to standard output");
  if (status.code() == StatusCode::kUnavailable) {
    return status.within("the server at " + target + " is not available");
  }
  TAKT_RETURN_IF_ERROR(status);
  if (!finish) return internal_error("the stream ended without a finish reason");
  print_summary(*finish);
  return {};
}

}  // namespace takt
