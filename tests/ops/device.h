#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "takt/model/ops.h"

namespace takt {

// A back end, or one variant of it, under test.
struct Device {
  std::string name;  // letters, digits and underscores
  std::function<Result<std::unique_ptr<Ops>>(const OpsConfig&)> make;
  bool rounds_to_bf16 = false;  // whether Precision::kWorking is bf16
  bool slow = false;            // emulated: runs only the start of the real model's text
};

inline std::ostream& operator<<(std::ostream& out, const Device& device) {
  return out << device.name;
}

}  // namespace takt
