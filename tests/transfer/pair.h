#pragma once

// A decode server and a prefill server on the oracle, on virtual time, with a link that can fail.

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "takt/engine/pipeline.h"
#include "takt/transfer/exporter.h"
#include "takt/transfer/importer.h"
#include "tests/engine/oracle.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"

namespace takt {

struct TickTimers : Timers {
  TimePoint now() const override { return time_of(tick); }
  void post_at(TimePoint due, std::function<void()> task) override {
    tasks.emplace(due, std::move(task));
  }
  void run_due() {
    while (!tasks.empty() && tasks.begin()->first <= now()) tasks.extract(tasks.begin()).mapped()();
  }

  int32_t tick = 0;
  std::multimap<TimePoint, std::function<void()>> tasks;
};

struct TestServer {
  TestServer(const SchedulerConfig& config, int depth, const Timers& timers, int32_t queue = 100)
      : oracle(config, depth, [&timers] { return timers.now(); }),
        pipeline(
            {.scheduler = config, .max_num_waiting_reqs = queue, .max_num_waiting_tokens = 100'000},
            oracle, recorder, [&timers] { return timers.now(); }),
        format{.model = "oracle",
               .block_size = config.block_size,
               .block_bytes = oracle.block_store()->block_bytes()} {}

  bool holds_nothing() const {
    const EngineStats stats = pipeline.stats();
    return pipeline.scheduler().pool().num_held() == 0 && stats.kv_cache_usage == 0 &&
           stats.transfers + stats.transfer_blocks + stats.running + stats.waiting == 0;
  }

  Oracle oracle;
  Recorder recorder;
  Pipeline pipeline;
  BlockFormat format;
};

enum class Harm : uint8_t { kNone, kBreak, kSilence, kEndEarly, kRepeat, kTruncate };

// Asks `harm` what to do to each batch. After any harm, nothing more passes in either direction.
struct Link : BlockSource {
  struct Stream : BlockSink, BlockStream {
    void on_batch(int32_t first_block, std::string bytes) override {
      if (harm != Harm::kNone) return;
      harm = link->harm();
      if (harm == Harm::kBreak) return end(unavailable("the link broke"));
      if (harm == Harm::kEndEarly) return end({});
      if (harm == Harm::kSilence) return;
      if (harm == Harm::kRepeat) sink->on_batch(first_block, bytes);
      if (harm == Harm::kTruncate) bytes.pop_back();
      sink->on_batch(first_block, std::move(bytes));
    }
    void on_end(const Status& status) override {
      if (harm == Harm::kNone) end(status);
    }
    void acknowledge() override {
      if (harm == Harm::kNone) source->acknowledge();
    }
    void cancel() override {
      if (harm == Harm::kNone) source->cancel();
    }
    void end(const Status& status) const { sink->on_end(status); }

    Link* link = nullptr;
    std::shared_ptr<BlockSink> sink;
    std::shared_ptr<BlockStream> source;
    Harm harm = Harm::kNone;
  };

  explicit Link(BlockSource& to) : far_end(to) {}

  std::shared_ptr<BlockStream> fetch(PrefillOrder order, std::shared_ptr<BlockSink> sink) override {
    const auto stream = std::make_shared<Stream>();
    stream->link = this;
    stream->sink = std::move(sink);
    stream->source = far_end.fetch(std::move(order), stream);
    return stream;
  }

  BlockSource& far_end;
  std::function<Harm()> harm = [] { return Harm::kNone; };
};

struct PairConfig {
  SchedulerConfig decode = {
      .num_blocks = 64, .block_size = 4, .max_num_seqs = 4, .max_num_batched_tokens = 8};
  SchedulerConfig prefill = decode;
  int depth = 1;
  int32_t min_tokens = 10;
  std::string prefill_model = "oracle";
  int32_t decode_queue = 100;
};

struct Pair {
  static constexpr std::chrono::milliseconds kTimeout{60};

  explicit Pair(const PairConfig& config)
      : prefill(config.prefill, config.depth, *timers),
        decode(config.decode, config.depth, *timers, config.decode_queue),
        exporter({.format = {.model = config.prefill_model,
                             .block_size = prefill.format.block_size,
                             .block_bytes = prefill.format.block_bytes},
                  .vocabulary_size = Oracle::kVocabulary,
                  .max_model_len = 1000,
                  .lease = kTimeout,
                  .clock = [this] { return timers->now(); },
                  .on_end = [this](TransferResult result, int64_t) { exports.push_back(result); }},
                 prefill.pipeline.transfers()),
        importer({.format = decode.format,
                  .servers = {link},
                  .min_tokens = config.min_tokens,
                  .timeout = kTimeout,
                  .on_server = [this](size_t, const Status& status) { news.push_back(status); }},
                 decode.pipeline.transfers(), timers) {
    timers->run_due();
  }

  // As the service does.
  void submit(const Request& request, int32_t answers = 1) {
    const auto start = [this, request, answers](const Imported& imported) {
      std::vector<Request> next(answers, request);
      for (int32_t i = 0; i < answers; ++i) {
        next[i].id += i;
        next[i].import = imported.id;
        next[i].queued_at = timers->now();
      }
      imports[request.id] = imported;
      if (!decode.pipeline.submit(next).ok()) refused.push_back(request.id);
    };
    if (!importer.wants(request)) return start({});
    importer.begin(request.id, request, answers, std::to_string(request.tenant), start);
  }

  void run(int32_t ticks) {
    for (; ticks > 0; --ticks, ++timers->tick) {
      timers->run_due();
      if (!prefill_is_stalled) prefill.pipeline.advance();
      timers->run_due();
      decode.pipeline.advance();
    }
  }

  const History& history(RequestId id) { return decode.recorder.histories[id]; }

  std::shared_ptr<TickTimers> timers = std::make_shared<TickTimers>();
  std::map<RequestId, Imported> imports;
  std::vector<TransferResult> exports;
  std::vector<Status> news;
  std::vector<RequestId> refused;
  bool prefill_is_stalled = false;
  TestServer prefill;
  TestServer decode;
  Exporter exporter;
  std::shared_ptr<Link> link = std::make_shared<Link>(exporter);
  Importer importer;
};

}  // namespace takt
