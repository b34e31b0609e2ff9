#include "flags.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "takt/config/load.h"

namespace takt {
namespace {

bool is_truth_value(const std::string& text) {
  constexpr std::array kWords = {"true", "false", "yes", "no", "on", "off", "1", "0"};
  return std::ranges::any_of(kWords,
                             [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

}  // namespace

std::vector<std::string> spell_out_flags(const std::vector<std::string>& arguments) {
  const std::vector<SettingInfo> settings = describe_settings();
  std::vector<std::string> spelt = arguments;
  for (size_t i = 0; i < spelt.size(); ++i) {
    std::string& flag = spelt[i];
    if (!flag.starts_with("--")) continue;
    std::replace(flag.begin(), std::ranges::find(flag, '='), '_', '-');
    const bool value_follows = i + 1 < spelt.size() && is_truth_value(spelt[i + 1]);
    for (const SettingInfo& setting : settings) {
      if (!setting.is_boolean) continue;
      if (flag == "--no-" + setting.key) flag = "--" + setting.key + "=false";
      if (flag == "--" + setting.key && !value_follows) flag += "=true";
    }
  }
  return spelt;
}

}  // namespace takt
