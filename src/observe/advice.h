#pragma once

#include <string>
#include <string_view>

#include "diagnosis.h"

namespace takt {

// "a burst of requests"
std::string_view incident_name(Incident incident);

struct Advice {
  std::string evidence;
  std::string remedy;  // names the settings, with their values, and what changing them costs
};

// `target` is kTtft or kItl.
Advice advise(const Finding& finding, Target target, const Diagnosis& diagnosis,
              const Snapshot& snapshot);

}  // namespace takt
