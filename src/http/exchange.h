#pragma once

#include <memory>

#include "outbox.h"
#include "takt/service/service.h"

namespace takt {

struct CompletionRequest;

// Runs each of the request's prompts as a call to the service, and answers with them all. The first
// to fail is the answer, and cancels the rest.
void start_exchange(CompletionRequest request, Service& service, std::shared_ptr<Outbox> outbox);

}  // namespace takt
