#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace takt {

// Cuts a stream of text before its first stop string, holding back only what could still begin
// one. The first is the one that ends soonest, and the longest among those, so where the pieces
// are divided does not matter. Time is linear in the text for each stop string.
class StopMatcher {
 public:
  struct Output {
    std::string text;  // valid UTF-8 when the pieces are
    bool stopped = false;
  };

  // Empty strings and invalid UTF-8 never match. Copies share the tables that this builds.
  explicit StopMatcher(std::vector<std::string> stops = {});

  // A stop string that ends in this piece counts only if `may_stop`. Once stopped, it stays so and
  // gives no more text.
  Output push(std::string_view piece, bool may_stop);

  // What is still held back, for a stream that ended some other way.
  std::string finish();

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Stop {
    std::string text;
    std::vector<uint32_t> borders;  // [n]: longest proper prefix of text[0, n) that also ends it

    // `matched` is the longest proper prefix of text that ends the stream. Returns true when the
    // byte completes the string.
    bool advance(char byte, uint32_t& matched) const;
  };

  std::string release(size_t bytes);

  std::shared_ptr<const std::vector<Stop>> stops_;
  std::vector<uint32_t> matched_;  // for each
  std::string buffer_;
  size_t released_ = 0;  // buffer_ is held back from here on
  bool stopped_ = false;
};

}  // namespace takt
