#include <iostream>
#include <memory>

#include "logging.h"
#include "options.h"
#include "progress_bar.h"
#include "takt/hub/hub.h"

namespace takt {
namespace {

Status download(const ModelSource& source) {
  std::filesystem::path folder;
  {
    ProgressBar bar("downloading");
    const auto progress = [&](std::string_view what, int64_t done, int64_t total) {
      bar.update(what, done, total);
      return true;
    };
    TAKT_ASSIGN_OR_RETURN(folder, resolve_model(source, progress));
  }
  std::cout << folder.string() << '\n';
  return {};
}

}  // namespace

Command download_command() {
  const auto source = std::make_shared<ModelSource>(ModelSource{.on_stale = warn_of_stale_model});
  return {.name = "download",
          .summary = "Fetch a model into the Hugging Face cache; print its folder",
          .options = {required(text_option("MODEL", "ID", "A Hugging Face id", source->model)),
                      text_option("--revision", "NAME",
                                  "A branch, a tag or a commit. Default: main", source->revision)},
          .run = [=](const SettingSources&) { return download(*source); }};
}

}  // namespace takt
