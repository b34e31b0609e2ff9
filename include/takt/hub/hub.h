#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "takt/core/progress.h"
#include "takt/core/status.h"

namespace takt {

struct ModelSource {
  std::string model;              // a folder, or a Hugging Face id such as "owner/name"
  std::string revision = "main";  // of an id: a branch, a tag or a full commit hash
  bool weights = true;            // false needs only config.json, and takes a tokenizer if offered
  // Hears why a cached copy is used although the hub may have a newer one. May be empty.
  std::function<void(const Status&)> on_stale;
};

// The folder that holds the model's files. For an id that is a snapshot in the Hugging Face cache,
// into which whatever is missing is downloaded first. Reads HF_TOKEN, HF_HOME and the other
// variables of docs/downloads.md.
//
// `progress` hears a file's name and its bytes. It is also called several times a second while
// waiting (for the hub, or for another process), with a total of 0, so that it can cancel.
//
// Errors: kInvalidArgument or kNotFound when the source or the environment is at fault,
// kUnavailable for the network, kResourceExhausted for the disk, and kCancelled.
Result<std::filesystem::path> resolve_model(const ModelSource& source, const Progress& progress);

}  // namespace takt
