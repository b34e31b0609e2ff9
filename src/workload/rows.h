#pragma once

// A trace between its file and its meaning: the cells that matter, still as text. Whether "1,234"
// or "01/02" is ambiguous depends on the rest of its column.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt::workload {

struct Cell {
  int64_t line = 0;
  std::string text;
};

struct Cells {
  std::string name;  // as the file spells it
  std::vector<Cell> cells;
};

struct Rows {
  Cells times;
  Cells inputs;
  Cells outputs;
  std::vector<std::vector<uint64_t>> prefix_ids;  // for each row
  bool decimal_comma_possible = false;
  std::vector<std::string> notes;
};

enum class Field : uint8_t { kOther, kTime, kInput, kOutput, kPrefixIds };

// Lower-case letters and digits only, so that "Context Tokens" is "context_tokens".
std::string plain_name(std::string_view name);
Field field_of(std::string_view name);

// Also removes no-break spaces.
std::string_view trim(std::string_view text);
Status fault_at(int64_t line, std::string_view message);

Result<Rows> read_table_rows(std::string_view text);
Result<Rows> read_json_rows(std::string_view text);

Result<std::vector<int32_t>> read_counts(const Cells& column, bool decimal_comma_possible);
// From the earliest.
Result<std::vector<Duration>> read_times(const Rows& rows);

// Seconds since 1970. `day_first` settles dates such as 01/02/2024.
std::optional<long double> parse_stamp(std::string_view text, bool day_first);

}  // namespace takt::workload
