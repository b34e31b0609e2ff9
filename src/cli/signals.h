#pragma once

#include "takt/core/time.h"

namespace takt {

// Holds SIGTERM, SIGINT and SIGHUP for the functions below. Call it before starting any thread,
// since threads inherit the mask.
void hold_stop_signals();

// Whether one arrived within `wait`. Each is reported once.
bool take_stop_signal(Duration wait);

// Whether SIGHUP has arrived since the last call.
bool take_reload_signal();

}  // namespace takt
