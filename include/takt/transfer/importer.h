#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "takt/engine/transfer.h"
#include "takt/metrics/metrics.h"
#include "takt/transfer/routing.h"
#include "takt/transfer/source.h"
#include "takt/transfer/timers.h"

namespace takt {

struct ImportConfig {
  BlockFormat format;
  std::vector<std::shared_ptr<BlockSource>> servers;
  int32_t min_tokens = 1;
  Duration timeout{};
  std::optional<SimulatedLink> link;
  // Hears when a server comes into use (ok), and why it is out of use. May be empty.
  std::function<void(size_t server, const Status&)> on_server;
};

// However an import ends, its request goes on: what did not come is computed here.
struct Imported {
  TransferId id = 0;                     // for Request::import, or else to be closed
  std::optional<TransferResult> result;  // unset if too little of the prompt was missing
  int64_t tokens = 0;
};

// A decode server's end of transfers: it picks a prefill server for each long prompt, and passes
// the blocks to the engine. A server that fails is out of use until it passes a check of its
// format. Its methods are for any thread, and its work and callbacks are tasks of `timers`.
class Importer {
 public:
  using Ticket = uint64_t;
  using Done = std::function<void(Imported)>;

  Importer(ImportConfig config, BlockTransfers& engine, std::shared_ptr<Timers> timers);
  // The timers must have stopped. What is open is cancelled, and its `done` is not called.
  ~Importer();

  // Whether the request is worth an import, as far as can be told without the prefix cache.
  bool wants(const Request& request) const;
  // Ends by Request::deadline. The ticket must not be in use.
  void begin(Ticket ticket, Request request, int32_t answers, std::string tenant, Done done);
  // Makes it end now, if it has not.
  void cancel(Ticket ticket);

  int32_t servers_in_use() const { return servers_in_use_; }

 private:
  class Sink;

  struct Fetch {
    Request request;
    int32_t answers = 1;
    std::string tenant;
    Done done;
    TransferId id = 0;
    ImportRange range;
    std::optional<size_t> server;
    std::shared_ptr<BlockStream> stream;
    int32_t received = 0;  // blocks
    int32_t written = 0;
    TimePoint moved_at;
  };

  struct Server {
    std::shared_ptr<BlockStream> check;  // under way
    uint64_t checks = 0;
    std::optional<Status> last;  // what on_server last heard
    bool in_use = false;
  };

  Fetch* find(Ticket ticket);
  void open(Ticket ticket, Fetch fetch);
  void order(Ticket ticket, ImportRange range);
  void receive(Ticket ticket, int32_t first_block, std::string bytes);
  void write(Ticket ticket, std::string bytes);
  void on_written(Ticket ticket, const Status& status);
  void on_end(Ticket ticket, const Status& status);
  void watch(Ticket ticket);
  void fail(Ticket ticket, const Status& status);
  void finish(Ticket ticket, std::optional<TransferResult> result);

  void check_server(size_t index);
  void on_checked(size_t index, uint64_t check, const Status& status);
  void set_server(size_t index, const Status& status);

  ImportConfig config_;
  BlockTransfers& engine_;
  std::shared_ptr<Timers> timers_;
  PrefillChooser chooser_;
  std::vector<Server> servers_;
  std::map<Ticket, Fetch> fetches_;
  std::atomic<int32_t> servers_in_use_ = 0;
};

}  // namespace takt
