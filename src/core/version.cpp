#include "takt/core/version.h"

namespace takt {

std::string_view version() { return TAKT_VERSION; }

}  // namespace takt
