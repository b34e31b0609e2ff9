#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "requests.h"
#include "takt/service/generate.h"

namespace takt {

// Turns deltas into OpenAI's JSON: chunks for a stream, or else one reply at the end.
class CompletionWriter {
 public:
  CompletionWriter(const CompletionRequest& request, const std::string& id,
                   const std::string& model);

  // `prompt` counts the request's prompts from 0. Returns the chunk to send, if there is one.
  std::optional<std::string> add(size_t prompt, const Delta& delta);

  // For a stream, if the request asked for it.
  std::optional<std::string> usage_chunk() const;
  std::string whole_reply() const;

  // How much whole_reply() has to hold so far.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  // The elements of the JSON arrays that report logprobs, with commas between.
  struct LogprobLists {
    std::string entries;  // for a chat
    std::string tokens;
    std::string values;
    std::string tops;
    std::string offsets;
  };

  // What has not been sent yet.
  struct Content {
    std::string text;
    std::string reasoning;
    std::vector<ToolCallPiece> tool_calls;
    LogprobLists logprobs;

    int64_t bytes() const;
  };

  struct Choice {
    Content content;
    std::optional<Finish> finish;
    int64_t characters = 0;  // of the text, up to the next token that logprobs report
    std::string echo;
    size_t echo_passed = 0;  // bytes of it that those tokens have covered
    bool began = false;      // a chunk has been sent
  };

  void add_logprobs(const PositionLogprobs& logprobs, bool echoed, Choice& choice) const;
  void count(size_t prompt, const Delta& delta);

  void write_choice(int64_t index, const Choice& choice, std::string& out) const;
  std::string message_json(const Choice& choice) const;
  std::string logprobs_json(const LogprobLists& lists) const;
  std::string usage_json() const;

  bool chat_;
  bool stream_;
  bool include_usage_;
  bool continuous_usage_;
  bool wants_logprobs_;
  int64_t answers_;   // for each prompt
  std::string head_;  // the fields that open every object

  std::map<int64_t, Choice> choices_;
  Usage usage_;
  std::vector<bool> counted_;  // by prompt
  Timing slowest_;
  int64_t held_bytes_ = 0;
};

}  // namespace takt
