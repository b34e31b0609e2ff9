#pragma once

// What `bench` and `plan` share.

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "takt/report/report.h"
#include "takt/workload/workload.h"

namespace takt {

struct WorkloadOptions {
  workload::Spec spec;
  std::optional<std::string> trace_path;
  report::Judgement judgement;
  bool find_capacity = false;
  std::optional<std::string> json_path;
  std::optional<std::string> html_path;
  std::optional<std::string> records_path;
  std::vector<std::string> given;  // the names of the options that were used

  bool has(const std::string& name) const;
};

// The workload (with --think-time), --attainment, --find-capacity and the outputs. The four
// targets are not among them, since `plan` takes those as settings.
std::vector<Option> workload_options(WorkloadOptions& options);

// Refuses options that contradict each other and outputs that cannot be written, before any work
// is done, and reads the trace into the spec.
Status prepare(WorkloadOptions& options);

// Prints the table and writes the files. A path of "-" takes the table's place on standard output.
Status publish(const report::Report& report, const WorkloadOptions& options);

}  // namespace takt
