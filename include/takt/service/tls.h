#pragma once

#include <string>

namespace takt {

// What both ports prove themselves with, in PEM.
struct TlsIdentity {
  std::string certificates;
  std::string private_key;
};

}  // namespace takt
