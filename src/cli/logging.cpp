#include "logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "takt/text/utf8.h"

namespace takt {
namespace {

// Writes the message with control characters escaped, and for JSON also quotes and backslashes.
class EscapedMessage final : public spdlog::custom_flag_formatter {
 public:
  explicit EscapedMessage(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    for (const char c : to_valid_utf8({entry.payload.data(), entry.payload.size()})) {
      if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
        fmt::format_to(std::back_inserter(out), "\\u{:04x}", static_cast<int>(c));
        continue;
      }
      if (json_ && (c == '"' || c == '\\')) out.push_back('\\');
      out.push_back(c);
    }
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<EscapedMessage>(json_);
  }

 private:
  bool json_;
};

spdlog::level::level_enum to_spdlog(Settings::LogLevel level) {
  switch (level) {
    case Settings::LogLevel::kDebug:
      return spdlog::level::debug;
    case Settings::LogLevel::kInfo:
      return spdlog::level::info;
    case Settings::LogLevel::kWarning:
      return spdlog::level::warn;
    case Settings::LogLevel::kError:
      break;
  }
  return spdlog::level::err;
}

}  // namespace

void warn_of_stale_model(const Status& cause) {
  spdlog::warn("using the cached model, which could not be checked or updated: {}",
               cause.message());
}

void start_logging(Settings::LogLevel level, Settings::LogFormat format) {
  const bool json = format == Settings::LogFormat::kJson;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<EscapedMessage>('*', json).set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%*"})"
           : "%Y-%m-%dT%H:%M:%S.%eZ %l: %*");
  auto logger =
      std::make_shared<spdlog::logger>("takt", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_formatter(std::move(formatter));
  logger->set_level(to_spdlog(level));
  spdlog::set_default_logger(std::move(logger));
}

}  // namespace takt
