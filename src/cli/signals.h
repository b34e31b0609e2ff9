#pragma once

#include "takt/core/time.h"

namespace takt {

// Holds SIGTERM and SIGINT for take_stop_signal(). Call it before starting any thread, since
// threads inherit the mask.
void hold_stop_signals();

// Whether one arrived within `wait`. Each is reported once.
bool take_stop_signal(Duration wait);

}  // namespace takt
