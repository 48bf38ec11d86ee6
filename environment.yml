# All that building and testing rollcall needs, from conda-forge, for systems other than Debian 12:
#   micromamba create -f environment.yml && micromamba activate rollcall
name: rollcall
channels:
  - conda-forge
dependencies:
  - capnproto >=1
  - cli11
  - cmake >=3.22
  - cxx-compiler
  - dlpack
  - gmock
  - gtest
  - libcurl
  - ninja
  - nlohmann_json
  - openssl
  - pkg-config
  - spdlog
  - zlib
