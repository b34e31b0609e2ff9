#include "takt/engine/engine.h"

#include <utility>

#include "takt/engine/pipeline.h"

namespace takt {

Engine::Engine(const EngineConfig& config, Backend& backend, EngineListener& listener)
    : pipeline_(std::make_unique<Pipeline>(config, backend, listener)),
      thread_(&Pipeline::run, pipeline_.get()) {}

Engine::~Engine() {
  pipeline_->close();
  thread_.join();
}

Status Engine::submit(std::vector<Request> requests) {
  return pipeline_->submit(std::move(requests));
}

void Engine::cancel(RequestId id) { pipeline_->cancel(id); }

void Engine::reconfigure(const EngineConfig& config) { pipeline_->reconfigure(config); }

EngineStats Engine::stats() const { return pipeline_->stats(); }

BlockTransfers& Engine::transfers() { return pipeline_->transfers(); }

}  // namespace takt
