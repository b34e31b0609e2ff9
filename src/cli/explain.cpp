#include <fmt/core.h>

#include <cerrno>
#include <fstream>
#include <iostream>
#include <memory>
#include <system_error>

#include "command.h"
#include "endpoint_options.h"
#include "options.h"
#include "takt/http/client.h"
#include "takt/observe/explain.h"

namespace takt {
namespace {

// About 100 MB in memory.
constexpr size_t kMaxLoggedRequests = 200'000;

struct ExplainOptions {
  ServerEndpoint endpoint{.url = "http://127.0.0.1:8000"};
  std::optional<std::string> log;
  std::optional<std::string> request_id;
  std::optional<Duration> last;
  std::optional<std::string> timeline;
};

Status file_error(const char* action, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  return invalid_argument(fmt::format("cannot {} {}: {}", action, quote(path), reason));
}

Result<Snapshot> read_log(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path);
  if (!file) return file_error("read", path);
  Result<RequestLog> log = read_request_log(path == "-" ? std::cin : file, kMaxLoggedRequests);
  if (!log.ok()) return log.status().within(quote(path));
  if (log->damaged_lines > 0) {
    fmt::print(stderr, "Lines skipped as damaged: {}.\n", log->damaged_lines);
  }
  if (log->earlier_lines > 0) {
    fmt::print(stderr, "Only the last {} requests are read; {} came before them.\n",
               kMaxLoggedRequests, log->earlier_lines);
  }
  return std::move(log->snapshot);
}

Result<Snapshot> fetch_record(const ServerEndpoint& endpoint) {
  TAKT_ASSIGN_OR_RETURN(const ServerUrl url, parse_url(endpoint.url));
  if (url.grpc) {
    return invalid_argument("--url must be the server's HTTP port, such as http://HOST:8000");
  }
  TAKT_ASSIGN_OR_RETURN(const std::string body, http_get(endpoint, "/debug/requests"));
  Result<Snapshot> snapshot = read_snapshot(body);
  if (snapshot.ok()) return snapshot;
  return internal_error("the reply from " + url.authority() + ": " + snapshot.status().message());
}

Status write_timeline(const ExplainOptions& options, const Snapshot& snapshot) {
  Period period;
  if (options.last) period.begin = snapshot.taken_at - *options.last;
  if (options.request_id) {
    TAKT_ASSIGN_OR_RETURN(period, period_of_request(snapshot, *options.request_id));
  }
  const std::string json = to_perfetto_json(snapshot, period);
  std::ofstream file(*options.timeline);
  if (!(file << json).flush()) return file_error("write", *options.timeline);
  fmt::print(stderr, "Wrote {}, which https://ui.perfetto.dev opens.\n", quote(*options.timeline));
  return {};
}

Status explain(const ExplainOptions& options) {
  if (options.request_id && options.last) {
    return invalid_argument("--last does not go with --request-id");
  }
  TAKT_ASSIGN_OR_RETURN(const Snapshot snapshot,
                        options.log ? read_log(*options.log) : fetch_record(options.endpoint));
  TAKT_ASSIGN_OR_RETURN(const std::string text,
                        options.request_id
                            ? explain_request(snapshot, *options.request_id)
                            : Result<std::string>(explain_tails(snapshot, options.last)));
  if (!(std::cout << text).flush()) return internal_error("cannot write to standard output");
  return options.timeline ? write_timeline(options, snapshot) : Status();
}

}  // namespace

Command explain_command() {
  using std::chrono::hours;
  using std::chrono::milliseconds;
  const auto chosen = std::make_shared<ExplainOptions>();
  std::vector<Option> options = endpoint_options(chosen->endpoint, "TAKT_ADMIN_KEY");
  options.front().help = "The server's HTTP port. Default: " + chosen->endpoint.url;
  options.push_back(
      text_option("--request-id", "ID", "Explain this one request", chosen->request_id));
  options.push_back(
      duration_option("--last", "Look only this far back, such as 5m. Default: the whole record",
                      milliseconds(1), hours(24 * 365), chosen->last));
  options.push_back(text_option("--timeline", "FILE",
                                "Also write the steps and requests as a Perfetto timeline",
                                chosen->timeline));
  options.push_back(text_option(
      "--log", "FILE", "Read a request log instead of a server; - is standard input", chosen->log));
  return {.name = "explain",
          .summary = "Say where a server's slow requests lost their time, and what to change",
          .options = std::move(options),
          .run = [=](const SettingSources&) { return explain(*chosen); }};
}

}  // namespace takt
