#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "takt/load/client.h"

namespace takt::load {

// Reads the server-sent events of an OpenAI completion or chat, however the bytes are cut.
class EventStream {
 public:
  // Appends the chunks that these bytes complete. Only those with tokens count: not a role, a bare
  // finish reason or the closing usage.
  void feed(std::string_view bytes, std::vector<Chunk>& chunks);
  // The body has ended in good order.
  void close(std::vector<Chunk>& chunks);

  // After "[DONE]", an error or close(). Later bytes are ignored.
  bool ended() const { return ended_; }
  const Ending& ending() const { return ending_; }

 private:
  void read_line(std::string_view line, std::vector<Chunk>& chunks);
  void read_event(std::vector<Chunk>& chunks);
  void fail(std::string error);

  std::string line_;
  std::string data_;
  bool after_return_ = false;
  bool saw_event_ = false;
  bool counted_ = true;  // every chunk so far came with the running total of tokens
  int32_t tokens_ = 0;
  bool ended_ = false;
  Ending ending_;
};

// What an HTTP status other than 200 means for a request.
Ending refusal(int64_t status, std::string_view body);

}  // namespace takt::load
