#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "takt/config/settings.h"
#include "takt/core/status.h"

namespace takt {

// What a command line or a manual needs to know about one setting.
struct SettingInfo {
  std::string key;           // "max-num-seqs": the flag without its dashes, and the YAML key
  std::string group;         // "Batch"
  std::string help;          // one or two sentences
  std::string value_name;    // for a usage line: "N", "DURATION", "auto|cpu|cuda"
  std::string accepts;       // in words: "a whole number from 1 to 65536"
  std::string default_text;  // "256"
  bool is_boolean = false;   // the flag alone means "true"
  bool is_live = false;      // a running server takes a new value
  bool is_secret = false;    // its value is never shown
};

// Every setting, in the order of the manual.
std::vector<SettingInfo> describe_settings();

// The key that `misspelt` was probably meant to be. Leading dashes, case, `_` for `-` and a
// trailing "=value" are overlooked.
std::optional<std::string> nearest_key(std::string_view misspelt);

using NamedValues = std::vector<std::pair<std::string, std::string>>;

NamedValues process_environment();

struct LoadedSettings {
  Settings settings;
  // In the order of describe_settings(): "default", "--port", "TAKT_PORT" or "takt.yaml:12".
  std::vector<std::string> sources;
  Settings in_file;                   // before variables and flags
  std::vector<std::string> warnings;  // for the caller to log
};

// A flag beats a TAKT_* variable, which beats the file, which beats the default. `flags` holds
// (key, text) for the flags that were given; the last of a repeated flag wins. A bad value is an
// error even when another source overrides it. Every error is kInvalidArgument.
Result<LoadedSettings> load_settings(const NamedValues& flags,
                                     const std::optional<std::string>& config_path,
                                     const NamedValues& environment);

// A config file that loads back to the same settings, with each value's source as a comment. A key
// is shown as a placeholder that does not load, so that a copy cannot lose it unnoticed.
std::string render_settings(const LoadedSettings& loaded);

}  // namespace takt
