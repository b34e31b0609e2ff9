#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/config/load.h"

namespace takt::config {

struct Row {
  SettingInfo info;
  bool is_list = false;
  bool is_guard = false;  // left empty by accident, it would leave the server open
  // False, with the settings unchanged, when the text is not what info.accepts describes.
  std::function<bool(std::string_view text, Settings& settings)> assign;
  std::function<bool(const Settings& a, const Settings& b)> same;
  std::function<void(const Settings& from, Settings& to)> copy;
  // The value as YAML.
  std::function<std::string(const Settings& settings)> format;
};

const std::vector<Row>& table();

// "TAKT_MAX_NUM_SEQS".
std::string variable_name(std::string_view key);

}  // namespace takt::config
