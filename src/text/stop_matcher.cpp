#include "takt/text/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "takt/text/utf8.h"

namespace takt {

// A valid stop string starts on a character, so what is held back for it does too.
StopMatcher::StopMatcher(std::vector<std::string> stops) {
  std::vector<Stop> tables;
  for (std::string& text : stops) {
    if (text.empty() || !is_valid_utf8(text)) continue;
    Stop& stop = tables.emplace_back(Stop{.text = std::move(text)});
    // The borders are the states that the automaton passes on its own text less the first byte.
    stop.borders.assign(2, 0);
    uint32_t matched = 0;
    for (size_t i = 1; i < stop.text.size(); ++i) {
      stop.advance(stop.text[i], matched);
      stop.borders.push_back(matched);
    }
  }
  matched_.resize(tables.size());
  stops_ = std::make_shared<const std::vector<Stop>>(std::move(tables));
}

bool StopMatcher::Stop::advance(char byte, uint32_t& matched) const {
  while (matched > 0 && text[matched] != byte) matched = borders[matched];
  if (text[matched] == byte) ++matched;
  if (matched < text.size()) return false;
  matched = borders[matched];
  return true;
}

StopMatcher::Output StopMatcher::push(std::string_view piece, bool may_stop) {
  if (stopped_) return {.stopped = true};
  for (const char byte : piece) {
    buffer_ += byte;
    size_t longest = 0;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Stop& stop = (*stops_)[i];
      if (stop.advance(byte, matched_[i])) longest = std::max(longest, stop.text.size());
    }
    if (may_stop && longest > 0) {
      stopped_ = true;
      buffer_.resize(buffer_.size() - longest);
      return {.text = finish(), .stopped = true};
    }
  }
  size_t held = 0;
  for (const uint32_t matched : matched_) held = std::max<size_t>(held, matched);
  return {.text = release(buffer_.size() - released_ - held)};
}

std::string StopMatcher::finish() {
  std::ranges::fill(matched_, 0);
  return release(buffer_.size() - released_);
}

std::string StopMatcher::release(size_t bytes) {
  std::string text = buffer_.substr(released_, bytes);
  released_ += bytes;
  // Moving what is held on every push would cost a long stop string's length each time.
  if (released_ * 2 >= buffer_.size()) buffer_.erase(0, std::exchange(released_, 0));
  return text;
}

}  // namespace takt
