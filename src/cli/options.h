#pragma once

// Options that store a value of a common kind. Each target must outlive its option.

#include <functional>
#include <string>
#include <utility>

#include "command.h"
#include "takt/config/values.h"
#include "takt/core/quote.h"

namespace takt {

template <typename Target>
Option text_option(std::string name, std::string value_name, std::string help, Target& target) {
  return {std::move(name), std::move(value_name), std::move(help),
          [&target](const std::string& text) {
            target = text;
            return Status();
          }};
}

inline Option switch_option(std::string name, std::string help, bool& target) {
  return {std::move(name), "", std::move(help), [&target](const std::string& /*text*/) {
            target = true;
            return Status();
          }};
}

template <typename Value, typename Target>
Option ranged_option(Option option, std::optional<Value> (*parse)(std::string_view), Value least,
                     Value most, const std::string& accepts, Target& target) {
  option.take = [=, &target](const std::string& text) -> Status {
    const std::optional<Value> value = parse(config::trim(text));
    if (!value || *value < least || *value > most) {
      return invalid_argument(quote(text) + " is not " + accepts);
    }
    target = *value;  // NOLINT(bugprone-optional-value-conversion): a target may be plain
    return {};
  };
  return option;
}

template <typename Target>
Option integer_option(std::string name, std::string help, int64_t least, int64_t most,
                      Target& target) {
  return ranged_option(
      {std::move(name), "N", std::move(help)}, config::parse_integer, least, most,
      "a whole number from " + std::to_string(least) + " to " + std::to_string(most), target);
}

template <typename Target>
Option number_option(std::string name, std::string help, double least, double most,
                     Target& target) {
  return ranged_option(
      {std::move(name), "X", std::move(help)}, config::parse_number, least, most,
      "a number from " + config::format_number(least) + " to " + config::format_number(most),
      target);
}

template <typename Target>
Option duration_option(std::string name, std::string help, Duration least, Duration most,
                       Target& target) {
  return ranged_option({std::move(name), "DURATION", std::move(help)}, config::parse_duration,
                       least, most,
                       "a duration with a unit, from " + config::format_duration(least) + " to " +
                           config::format_duration(most),
                       target);
}

inline Option required(Option option) {
  option.required = true;
  return option;
}

}  // namespace takt
