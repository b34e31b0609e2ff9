#pragma once

#include "syntax.h"
#include "value.h"

namespace takt::jinja {

// Runs a parsed template. A template reaches only `variables`, the builtins and the clock. The
// calling thread holds a Budget.
Text render(const Node& root, const Dict& variables);

}  // namespace takt::jinja
