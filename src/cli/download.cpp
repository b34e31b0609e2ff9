#include <iostream>

#include "commands.h"
#include "progress_bar.h"

namespace takt {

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

}  // namespace takt
