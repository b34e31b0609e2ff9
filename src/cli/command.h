#pragma once

// Describes a command without CLI11, which only main.cpp pays to compile.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "takt/config/load.h"
#include "takt/core/status.h"

namespace takt {

struct Option {
  std::string name;        // "--rate"; without dashes, a positional argument
  std::string value_name;  // "R"; empty for a switch, which is handed "true"
  std::string help;
  // Called once for each value, in the order given. A fault is reported under the option's name.
  std::function<Status(const std::string& value)> take;
  std::string group = "Options";
  int values = 1;
  bool required = false;
};

// What a command line says about settings. It is kept as text, so that a reload can read it again.
struct SettingSources {
  NamedValues flags;
  std::optional<std::string> config_path;

  Result<LoadedSettings> load() const {
    return load_settings(flags, config_path, process_environment());
  }
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  bool takes_settings = false;  // MODEL, --config and a flag for each setting
  bool logs_faults = false;     // in the log's format, for whatever collects it
  std::function<Status(const SettingSources& settings)> run;
};

Command serve_command();
Command complete_command();
Command chat_command();
Command config_command();
Command download_command();
Command explain_command();
Command bench_command();
Command plan_command();

}  // namespace takt
