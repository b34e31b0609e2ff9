#pragma once

#include "takt/core/status.h"
#include "takt/core/step.h"

namespace takt {

// Runs whole steps, in the order they were launched. One thread uses it at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // How many steps may be launched and not yet collected: 1 or 2.
  virtual int depth() const = 0;

  // Keeps no reference to `step`. A fault is reported by the matching collect().
  virtual void launch(const Step& step) = 0;

  // Waits for the oldest launched step. An error is fatal: the back end cannot be used again.
  virtual Status collect(StepResult& result) = 0;
};

}  // namespace takt
