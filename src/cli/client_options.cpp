#include "client_options.h"

#include <limits>

#include "endpoint_options.h"
#include "options.h"

namespace takt {
namespace {

// The server knows the ranges of these, and names them when it refuses.
Option integer(std::string name, std::string help, std::optional<int64_t>& target) {
  using Limits = std::numeric_limits<int64_t>;
  return integer_option(std::move(name), std::move(help), Limits::min(), Limits::max(), target);
}

Option number(std::string name, std::string help, std::optional<double>& target) {
  return number_option(std::move(name), std::move(help), -1e9, 1e9, target);
}

}  // namespace

std::vector<Option> client_options(ClientOptions& options) {
  GenerateInput& input = options.input;
  const std::string usual =
      input.max_tokens ? ". Default: " + std::to_string(*input.max_tokens) : "";
  const auto add_stop = [&input](const std::string& text) {
    input.stop.push_back(text);
    return Status();
  };
  std::vector<Option> all = endpoint_options(options.endpoint);
  const std::vector<Option> own = {
      duration_option("--deadline", "Give an answer up after this long",
                      std::chrono::milliseconds(1), std::chrono::hours(24), options.deadline),
      integer("--max-tokens", "The most tokens to generate" + usual, input.max_tokens),
      integer("--min-tokens", "Do not stop before this many tokens", input.min_tokens),
      number("--temperature", "0 always takes the likeliest token", input.temperature),
      number("--top-p", "Draw from the likeliest tokens with this total", input.top_p),
      integer("--top-k", "Draw from this many of the likeliest tokens", input.top_k),
      number("--min-p", "Leave out tokens below this share of the likeliest", input.min_p),
      integer("--seed", "Makes the draws repeatable", input.seed),
      number("--presence-penalty", "Against tokens already used", input.presence_penalty),
      number("--frequency-penalty", "Against tokens often used", input.frequency_penalty),
      number("--repetition-penalty", "Also counts the prompt", input.repetition_penalty),
      integer("--priority", "Lower is served first", input.priority),
      {"--stop", "TEXT", "End before this text; may be repeated", add_stop},
      switch_option("--ignore-eos", "Go on past the end-of-sequence token", input.ignore_eos)};
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

}  // namespace takt
