// The part of Service that makes it a prefill or a decode server.

#include <spdlog/spdlog.h>

#include <utility>

#include "takt/core/quote.h"
#include "takt/service/role.h"
#include "takt/service/service.h"
#include "takt/transfer/exporter.h"
#include "takt/transfer/importer.h"

namespace takt {

void Service::take_role(const TransferConfig& role) {
  if (role.prefill_servers.empty()) {
    const auto count = [this](TransferResult result, int64_t tokens) {
      metrics_.export_ended(result);
      metrics_.tokens_exported(tokens);
    };
    exporter_ = std::make_shared<Exporter>(ExportConfig{.format = role.format,
                                                        .vocabulary_size = model_.vocabulary_size,
                                                        .max_model_len = model_.max_model_len,
                                                        .lease = role.timeout,
                                                        .on_end = count},
                                           engine_->transfers());
    return;
  }
  const auto log = [names = role.names](size_t server, const Status& status) {
    if (status.ok()) {
      spdlog::info("prefill server {} is in use", names[server]);
    } else {
      spdlog::warn("prefill server {} is out of use: {}", names[server], quote(status.message()));
    }
  };
  transfer_timers_ = std::make_shared<TimerThread>();
  importer_ = std::make_shared<Importer>(ImportConfig{.format = role.format,
                                                      .servers = role.prefill_servers,
                                                      .min_tokens = role.min_tokens,
                                                      .timeout = role.timeout,
                                                      .link = role.link,
                                                      .on_server = log},
                                         engine_->transfers(), transfer_timers_);
}

Result<BlockSource*> Service::block_source() const {
  if (const State now = state(); now != State::kReady) TAKT_RETURN_IF_ERROR(readiness());
  if (!started_ || !exporter_) return unavailable("it is not a prefill server");
  return exporter_.get();
}

void Service::start_call(CallId id, ValidRequest valid) {
  const Call* call = importer_ && importer_->wants(valid.request) ? dispatcher_.hold(id) : nullptr;
  if (call == nullptr) {
    dispatcher_.start(id, valid, model_, *engine_);
    return;
  }
  Request request = valid.request;
  request.deadline = call->deadline;
  const auto waiting = std::make_shared<ValidRequest>(std::move(valid));
  const auto resume = [this, id, waiting, since = *call->transfer_since](const Imported& imported) {
    if (imported.result) metrics_.import_ended(*imported.result);
    metrics_.transfer_took(Clock::now() - since);
    waiting->request.import = imported.id;
    if (!dispatcher_.start(id, *waiting, model_, *engine_) && imported.id != 0) {
      engine_->transfers().close_transfer(imported.id);
    }
  };
  importer_->begin(id, std::move(request), waiting->answers, call->tenant,
                   [this, resume](Imported imported) {
                     delivery_.post([resume, imported] { resume(imported); });
                   });
}

void Service::cancel_transfer(CallId id) { importer_->cancel(id); }

void Service::stop_transfers() {
  if (transfer_timers_) transfer_timers_->stop();
}

int32_t Service::prefill_servers_in_use() const {
  return started_ && importer_ ? importer_->servers_in_use() : 0;
}

}  // namespace takt
