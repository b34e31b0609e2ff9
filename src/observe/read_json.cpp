// The one file of this module that pays for the JSON library.

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "json_text.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using Json = nlohmann::json;

// Far above any real value, and low enough that sums of them do not overflow.
constexpr double kMaxMilliseconds = 1e9;
constexpr double kMaxUnixSeconds = 8e9;
constexpr size_t kMaxLineBytes = 65536;
constexpr int kMaxDepth = 8;

Json parse(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (in_string && text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      in_string = !in_string;
    else if (!in_string && (text[i] == '[' || text[i] == '{'))
      ++depth;
    else if (!in_string && (text[i] == ']' || text[i] == '}'))
      --depth;
    if (depth > kMaxDepth) throw std::out_of_range("it is nested too deeply");
  }
  return Json::parse(text);
}

double number(const Json& object, const std::string& key, double least, double most) {
  const double value = object.at(key).get<double>();
  if (value < least || value > most) throw std::out_of_range(key + " is out of range");
  return value;
}

int32_t count(const Json& object, const std::string& key, double least = 0) {
  return static_cast<int32_t>(number(object, key, least, std::numeric_limits<int32_t>::max()));
}

bool has(const Json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}

std::string text(const Json& object, const std::string& key) {
  return has(object, key) ? object[key].get<std::string>() : "";
}

std::optional<Duration> duration(const Json& object, const std::string& key) {
  if (!has(object, key)) return std::nullopt;
  return std::chrono::nanoseconds(std::llround(number(object, key, 0, kMaxMilliseconds) * 1e6));
}

Duration duration_or_zero(const Json& object, const std::string& key) {
  return duration(object, key).value_or(Duration::zero());
}

TimePoint moment(const Json& object, const std::string& key) {
  return TimePoint(
      std::chrono::microseconds(std::llround(number(object, key, 0, kMaxUnixSeconds) * 1e6)));
}

Parts read_parts(const Json& object) {
  Parts parts;
  for (const Cause cause : kCauses) {
    parts[cause] = duration_or_zero(object, std::string(cause_name(cause)) + "_ms");
  }
  return parts;
}

std::shared_ptr<const RequestRecord> read_request(const Json& line) {
  RequestRecord request{
      .request_id = line.at("request_id").get<std::string>(),
      .tenant = text(line, "tenant"),
      .arrived_at = moment(line, "arrived_at"),
      .priority = count(line, "priority", std::numeric_limits<int32_t>::min()),
      .answers = count(line, "n"),
      .prompt_tokens = count(line, "prompt_tokens"),
      .max_tokens = count(line, "max_tokens"),
      .cached_tokens = count(line, "cached_tokens"),
      .imported_tokens = has(line, "imported_tokens") ? count(line, "imported_tokens") : 0,
      .account = {.whole = read_parts(line.at("parts")),
                  .first_token = read_parts(line.at("ttft_parts")),
                  .worst_gap = read_parts(line.at("max_gap_parts")),
                  .worst_gap_end = duration_or_zero(line, "max_gap_end_ms"),
                  .tpot = duration(line, "tpot_ms"),
                  .tokens = count(line, "output_tokens"),
                  .preemptions = count(line, "preemptions"),
                  .scheduled = has(line, "queue_ms")},
      .error = text(line, "error"),
      .trace_id = text(line, "trace_id")};
  const std::string state = text(line, "outcome");
  for (const Outcome outcome : kOutcomes) {
    if (state == outcome_name(outcome)) request.outcome = outcome;
  }
  for (const Target target : kAllTargets) {
    const auto cause = cause_named(text(line.at("missed"), std::string(target_name(target))));
    if (cause) request.misses.push_back({target, *cause});
  }
  return std::make_shared<RequestRecord>(std::move(request));
}

StepRecord read_step(const Json& object) {
  const TimePoint start = moment(object, "started_at");
  StepRecord step{.planned_at = start,
                  .started_at = start,
                  .finished_at = start + duration_or_zero(object, "ms"),
                  .tokens = count(object, "tokens"),
                  .decode_tokens = count(object, "decode_tokens"),
                  .sequences = count(object, "sequences"),
                  .waiting = count(object, "waiting"),
                  .kv_cache_usage = number(object, "kv_cache_usage", 0, 1),
                  .predicted = duration_or_zero(object, "predicted_ms"),
                  .predicted_decodes = duration_or_zero(object, "predicted_decodes_ms")};
  const std::string name = text(object, "block");
  for (const QueueBlock block : {QueueBlock::kSlots, QueueBlock::kMemory, QueueBlock::kBudget}) {
    if (name == block_name(block)) step.block = block;
  }
  return step;
}

Status check_version(const Json& object) {
  const int32_t version = count(object, "version");
  if (version == kRecordVersion) return {};
  return invalid_argument("its version is " + std::to_string(version) + ", and this takt reads " +
                          std::to_string(kRecordVersion));
}

// Returns false at the end. A line that is too long comes back cut, and so is not JSON.
bool read_line(std::istream& lines, std::string& buffer, std::string_view& line) {
  lines.getline(buffer.data(), static_cast<std::streamsize>(buffer.size()));
  if (lines.gcount() == 0 || lines.bad()) return false;
  const bool had_newline = lines.good();
  line = std::string_view(buffer).substr(0, lines.gcount() - (had_newline ? 1 : 0));
  if (lines.fail()) {
    lines.clear();
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return true;
}

}  // namespace

std::string json_quote(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Result<Snapshot> read_snapshot(std::string_view json) try {
  const Json root = parse(json);
  TAKT_RETURN_IF_ERROR(check_version(root));
  Snapshot snapshot{.taken_at = moment(root, "taken_at"),
                    .model_name = text(root, "model"),
                    .scheduling_policy = text(root, "scheduling_policy"),
                    .simulated = root.at("simulated").get<bool>(),
                    .kv_cache_tokens = std::llround(number(root, "kv_cache_tokens", 0, 1e15))};
  for (const Target target : kAllTargets) {
    snapshot.targets[target] =
        duration(root.at("targets"), std::string(target_name(target)) + "_ms");
  }
  for (const auto& limit : root.at("limits").items()) {
    snapshot.limits[limit.key()] = limit.value().get<double>();
  }
  for (const Json& request : root.at("requests"))
    snapshot.requests.push_back(read_request(request));
  for (const Json& step : root.at("steps")) snapshot.steps.push_back(read_step(step));
  return snapshot;
} catch (const std::exception& error) {
  return invalid_argument("it is not a record of takt's requests: " + quote(error.what()));
}

Result<RequestLog> read_request_log(std::istream& lines, size_t max_requests) {
  RequestLog log;
  std::deque<std::shared_ptr<const RequestRecord>> requests;
  std::string buffer(kMaxLineBytes, '\0');
  std::string_view line;
  for (int64_t number = 1; read_line(lines, buffer, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      const Json object = parse(line);
      const Status version = check_version(object);
      if (!version.ok()) return version.within("line " + std::to_string(number));
      requests.push_back(read_request(object));
    } catch (const std::exception&) {
      ++log.damaged_lines;
      continue;
    }
    log.snapshot.taken_at = std::max(log.snapshot.taken_at, requests.back()->ended_at());
    if (requests.size() <= max_requests) continue;
    requests.pop_front();
    ++log.earlier_lines;
  }
  if (lines.bad()) return invalid_argument("it cannot be read");
  if (requests.empty() && log.damaged_lines > 0) return invalid_argument("it is not a request log");
  log.snapshot.requests.assign(requests.begin(), requests.end());
  return log;
}

}  // namespace takt
