#include <fmt/core.h>

#include <array>

#include "takt/core/quote.h"
#include "transports.h"

namespace takt::load {
namespace {

constexpr auto kWordList = std::to_array<std::string_view>(
    {"time",  "year",  "people", "way",   "day",   "man",   "thing",  "life",  "child", "world",
     "state", "group", "hand",   "part",  "place", "case",  "week",   "work",  "night", "point",
     "home",  "water", "room",   "area",  "money", "story", "fact",   "month", "right", "study",
     "book",  "eye",   "job",    "word",  "side",  "kind",  "head",   "house", "power", "hour",
     "game",  "line",  "end",    "law",   "car",   "city",  "name",   "team",  "idea",  "body",
     "face",  "level", "door",   "art",   "war",   "party", "air",    "food",  "music", "light",
     "make",  "take",  "see",    "come",  "think", "look",  "want",   "give",  "find",  "tell",
     "ask",   "keep",  "help",   "turn",  "show",  "play",  "run",    "move",  "live",  "hold",
     "good",  "new",   "first",  "last",  "long",  "great", "little", "old",   "big",   "high",
     "small", "large", "next",   "early", "young", "public"});
static_assert(kWordList.size() == kWords);

}  // namespace

std::string spell(std::span<const TokenId> ids) {
  std::string text;
  for (const TokenId id : ids) {
    if (!text.empty()) text += ' ';
    text += kWordList.at(id);
  }
  return text;
}

std::string server_error(std::string_view kind, std::string_view message) {
  return message.empty() ? std::string(kind) : fmt::format("{}: {}", kind, quote(message));
}

std::optional<Duration> server_time(double milliseconds) {
  if (!(milliseconds >= 0 && milliseconds < 1e9)) return std::nullopt;
  return std::chrono::round<Duration>(std::chrono::duration<double, std::milli>(milliseconds));
}

Result<std::unique_ptr<Client>> connect(const ClientConfig& config) {
  TAKT_ASSIGN_OR_RETURN(const ServerUrl url, parse_url(config.endpoint.url));
  return url.grpc ? connect_grpc(config) : connect_http(config);
}

}  // namespace takt::load
