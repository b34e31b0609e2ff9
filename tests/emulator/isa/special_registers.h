#pragma once

#include <optional>
#include <string_view>

#include "machine/program.h"

namespace takt::emulator {

// Looks up a name such as "%tid.x". The caller assigns `where`.
std::optional<SpecialRegister> find_special_register(std::string_view name);

}  // namespace takt::emulator
