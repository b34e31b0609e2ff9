#pragma once

#include "search.h"
#include "sections.h"

namespace takt::plan {

// Whether the load is better served if some of the fleet are prefill servers. It has no facts if no
// prompt is long enough for one, or the fleet is a single server.
Result<report::Section> compare_splits(const Question& question, const Setup& setup,
                                       const workload::Workload& workload, const Fleet& fleet);

}  // namespace takt::plan
