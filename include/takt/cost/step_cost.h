#pragma once

#include <cstdint>

#include "takt/core/step.h"
#include "takt/core/time.h"

namespace takt {

// All that a step's time depends on. A segment of one token counts as a decode.
struct StepShape {
  int32_t tokens = 0;
  int32_t samples = 0;
  int32_t decodes = 0;
  int32_t chunks = 0;
  int64_t decode_context = 0;  // positions that the decodes attend to, summed
  int64_t chunk_context = 0;   // positions that the chunks read, summed
  int64_t chunk_pairs = 0;     // (query, key) pairs in the chunks

  void add(int32_t position, int32_t count, int32_t sample_count) {
    tokens += count;
    samples += sample_count;
    if (count == 1) {
      ++decodes;
      decode_context += position + 1;
      return;
    }
    ++chunks;
    chunk_context += position + count;
    chunk_pairs += (int64_t{count} * position) + (int64_t{count} * (count + 1) / 2);
  }
};

inline StepShape shape_of(const Step& step) {
  StepShape shape{.samples = static_cast<int32_t>(step.samples.size())};
  for (const Segment& segment : step.segments) shape.add(segment.position, segment.token_count, 0);
  return shape;
}

// What a step takes with one model on some hardware. Pure, thread-safe, and well under a
// microsecond a call.
class StepCost {
 public:
  virtual ~StepCost() = default;
  virtual Duration predict(const StepShape& shape) const = 0;
};

}  // namespace takt
