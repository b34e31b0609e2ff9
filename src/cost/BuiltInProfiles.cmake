# Writes built_in_profiles.h, which holds the files in profiles/, to the current binary folder.
foreach(gpu h100 h200)
  set(file ${CMAKE_CURRENT_LIST_DIR}/profiles/${gpu}-sxm.json)
  file(READ ${file} ${gpu})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/built_in_profiles.h.in built_in_profiles.h @ONLY)
