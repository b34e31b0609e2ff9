#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/observe/record.h"

// What `takt explain` prints and writes. Each takes a snapshot that has been read back.
namespace takt {

// Why the slowest first tokens and the worst gaps were slow, and what to change. It covers the
// requests that were open at some time in the `last` stretch before the snapshot.
std::string explain_tails(const Snapshot& snapshot, std::optional<Duration> last);

// `id` may be as the HTTP API returns it, with "cmpl-" or "chatcmpl-" before it.
Result<std::string> explain_request(const Snapshot& snapshot, std::string_view id);

struct Period {
  TimePoint begin = TimePoint::min();
  TimePoint end = TimePoint::max();
};

// From the arrival of the latest request with this id to its end.
Result<Period> period_of_request(const Snapshot& snapshot, std::string_view id);

// The steps and the requests that touch `period`, in the Trace Event JSON that Perfetto opens.
std::string to_perfetto_json(const Snapshot& snapshot, Period period);

}  // namespace takt
