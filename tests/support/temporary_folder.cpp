#include "tests/support/temporary_folder.h"

#include <cstdlib>
#include <fstream>

#include "takt/core/check.h"

namespace takt {

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "takt-XXXXXX").string();
  TAKT_CHECK(::mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::write(const std::string& name, std::string_view content) const {
  std::ofstream file(path_ / name, std::ios::binary);
  file << content << std::flush;
  TAKT_CHECK(file.good());
}

}  // namespace takt
