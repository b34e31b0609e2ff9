#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "blob_writer.h"
#include "environment.h"
#include "http_client.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "watcher.h"

namespace takt {

// What the hub says about one file.
struct RemoteFile {
  enum class Presence : uint8_t {
    kPresent,
    kAbsent,
    kUnexplained,  // a bare 404, as mirrors give for a missing file, revision or model alike
  };

  std::string name;
  Presence presence = Presence::kPresent;
  std::string commit;  // these three are set, and fit for a path, when the file is present
  std::string etag;
  int64_t size = -1;
};

// One model on the hub. Faults that may pass are retried.
class RemoteModel {
 public:
  RemoteModel(const HubEnvironment& environment, std::string id, Watcher& watcher);

  // With a deadline there is one try.
  Result<RemoteFile> describe(const std::string& revision, const std::string& name,
                              TimePoint deadline);

  // Fills the writer with verified content.
  Status download(const RemoteFile& file, BlobWriter& writer);

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  Result<RemoteFile> describe_once(const HubRequest& request, const std::string& name);
  Status download_once(const RemoteFile& file, BlobWriter& writer);
  Result<HubReply> follow(HubRequest request, const std::function<bool(const HubReply&)>& enough);
  Status refusal(const HubReply& reply);
  Status pause_before_retry(const Status& fault, int failures);

  const HubEnvironment& environment_;
  std::string id_;
  Watcher& watcher_;
  HttpClient http_;
  bool has_answered_ = false;
  std::optional<Duration> retry_after_;  // as the last refusal asked
};

}  // namespace takt
