#pragma once

#include <limits>
#include <sstream>
#include <string>

namespace takt {

// The value of the first series called `name` whose labels hold `label`; NaN if there is none.
inline double series_value(const std::string& exposition, const std::string& name,
                           const std::string& label = "") {
  std::istringstream lines(exposition);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(name + "{") && line.find(label) != std::string::npos) {
      return std::stod(line.substr(line.rfind(' ')));
    }
  }
  return std::numeric_limits<double>::quiet_NaN();
}

}  // namespace takt
