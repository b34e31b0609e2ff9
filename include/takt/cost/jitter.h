#pragma once

#include <span>
#include <vector>

#include "takt/core/time.h"

namespace takt {

// How unsteady a machine is. Capacity follows the mean step and the slow ones, and on a shared
// processor both are well above the median.
struct Jitter {
  struct Timing {
    double seconds = 0;
    double usual_seconds = 0;  // the median for such a step
  };

  // From steps in the order that they ran.
  static Jitter of(std::span<const Timing> timings);

  // What a step that usually takes `usual` takes if it starts at `start`.
  Duration stretch(Duration usual, TimePoint start) const;

  // The machine is slower than usual by each of these factors for an equal share of the time. They
  // rise. None means that it is steady.
  std::vector<double> slowdowns;
};

}  // namespace takt
