#pragma once

// A report with its figures worked out, once for all forms of output.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "takt/report/report.h"

namespace takt::report {

inline constexpr int kSchema = 1;

struct Measure {
  std::string_view key;
  std::string_view label;
  Distribution Summary::* of;
};

// The latencies of a request come first.
inline constexpr size_t kLatencyMeasures = 9;
inline constexpr auto kMeasures = std::to_array<Measure>({
    {"ttft_ms", "TTFT", &Summary::ttft_ms},
    {"first_answer_ms", "First answer text", &Summary::first_answer_ms},
    {"itl_ms", "Token gaps, pooled (ITL)", &Summary::itl_ms},
    {"chunk_gap_ms", "Chunk gaps, pooled", &Summary::chunk_gap_ms},
    {"tpot_ms", "Mean gap (TPOT)", &Summary::tpot_ms},
    {"max_gap_ms", "Worst gap of a request", &Summary::max_gap_ms},
    {"e2e_ms", "End to end", &Summary::e2e_ms},
    {"queue_ms", "Queue, at the server", &Summary::queue_ms},
    {"transfer_ms", "Transfer, at the server", &Summary::transfer_ms},
    {"client_minus_server_ttft_ms", "Client less server TTFT", &Summary::ttft_excess_ms},
    {"send_lag_ms", "Sent late by", &Summary::send_lag_ms},
    {"prompt_tokens", "Prompt tokens", &Summary::prompt_tokens},
    {"output_tokens", "Output tokens", &Summary::output_tokens},
    {"attempts", "Attempts", &Summary::attempts},
});

struct Digest {
  const Report& report;
  std::vector<const Run*> headline_runs;
  Summary headline;
  std::vector<Summary> runs;  // one for each of the report's
  std::vector<std::pair<std::string, Summary>> classes;
  std::vector<std::string> warnings;
  std::vector<Section> sections;  // all of them, in order

  std::optional<double> output_tokens_per_s_per_gpu() const;
};

std::vector<std::string> warnings_of(const Digest& digest);
std::vector<Chart> load_charts(const Digest& digest);
std::vector<Chart> distribution_charts(const Digest& digest);
std::vector<Chart> timeline_charts(const Digest& digest);

std::string to_text(const Digest& digest);
std::string to_json(const Digest& digest);
std::string to_html(const Digest& digest);
std::string to_svg(const Chart& chart);

// U+FFFD stands for control characters, invisible formatting and bytes that are not UTF-8.
std::string printable(std::string_view text);
std::string escape_html(std::string_view text);
size_t display_width(std::string_view printable_text);

std::string format_share(double share);
std::string format_value(const Value& value, bool share);
std::string format_fact(const Fact& fact);
bool is_numeric(const Table& table, size_t column);

}  // namespace takt::report
