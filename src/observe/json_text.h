#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "takt/core/time.h"
#include "takt/observe/record.h"

namespace takt {

// A JSON string in ASCII, so that no text can start a line or command a terminal. Bytes that are
// not UTF-8 become U+FFFD.
std::string json_quote(std::string_view text);

// Appends to a JSON array's elements or an object's members.
void append_item(std::string& list, std::string_view item);

// Turns the monotonic clock into Unix time, as the two stood when it was made.
class WallClock {
 public:
  int64_t unix_nanoseconds(TimePoint at) const {
    return std::chrono::nanoseconds(at.time_since_epoch() + offset_).count();
  }

 private:
  Duration offset_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
};

// A line of the request log, without its newline.
std::string to_json(const RequestRecord& request, const WallClock& clock);
// {"tokenize_ms":0.25,...}, without the parts that are zero.
std::string to_json(const Parts& parts);

std::string_view block_name(QueueBlock block);

}  // namespace takt
