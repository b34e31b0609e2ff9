# What `cmake --install` lays out, and the .deb that `cpack` makes of it.

install(TARGETS takt)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
# Side by side as in the checkout, since the Python example finds the contract at ../proto.
install(DIRECTORY examples proto DESTINATION ${CMAKE_INSTALL_DATADIR}/takt USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)

if(TAKT_HAS_CUDA)
  # The CUDA runtime travels with the program, which therefore starts where there is no toolkit.
  # It stays off the system's library path, so that no other program picks it up.
  set(private_libraries lib/takt)
  set(cudart_name libcudart.so.${CUDAToolkit_VERSION_MAJOR})
  file(REAL_PATH ${CUDA_cudart_LIBRARY} cudart)
  install(FILES ${cudart} DESTINATION ${private_libraries} RENAME ${cudart_name})
  file(RELATIVE_PATH from_program /${CMAKE_INSTALL_BINDIR} /${private_libraries})
  set_target_properties(takt PROPERTIES INSTALL_RPATH "$ORIGIN/${from_program}")

  file(CONFIGURE OUTPUT NOTICE CONTENT "\
${private_libraries}/${cudart_name} is NVIDIA's CUDA runtime ${CUDAToolkit_VERSION}, unmodified.
It is not under takt's licence, but under the CUDA Toolkit End User License Agreement:
https://docs.nvidia.com/cuda/eula/
")
  install(FILES ${PROJECT_BINARY_DIR}/NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR})
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The takt authors")
set(CPACK_PACKAGE_DESCRIPTION "\
takt serves Llama-family models over gRPC, with continuous batching, a paged
KV cache and Prometheus metrics.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# dpkg-shlibdeps adds the libraries. Model downloads need the certificates.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
include(CPack)
