#pragma once

#include <string>
#include <string_view>

namespace takt {

// Outside text made safe for a message or a log line: in double quotes, printable ASCII only
// (other bytes become \xNN), and cut after 100 bytes.
std::string quote(std::string_view text);

}  // namespace takt
