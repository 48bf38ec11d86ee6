#!/usr/bin/env bash
# Uses rollcall from outside its tree, as a user would: check.sh CASE SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
case_name=$1 source=$2 build=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$source/tests/packaging/consumer" .
cp "$source/examples/hello.cpp" consumer

# expect PATTERN COMMAND...: the command succeeds, and a line of its output matches.
expect() {
  local pattern=$1 output
  shift
  if ! output=$("$@" 2>&1) || ! grep -qE -- "$pattern" <<<"$output"; then
    printf '%s\nExpected success and /%s/ from: %s\n' "$output" "$pattern" "$*"
    exit 1
  fi
}

require() {
  command -v "$1" >/dev/null && return
  echo "There is no $1"
  [[ ${ROLLCALL_REQUIRE_ALL:-0} == 0 ]] && exit 77
  exit 1
}

# Moved after installing, to show that nothing remembers where it was put.
install_from() {
  cmake --install "$1" --prefix "$work/first place"
  mv "$work/first place" prefix
}

# build_consumer FOLDER CMAKE_OPTION...
build_consumer() {
  local folder=$1
  shift
  cmake -S consumer -B "$folder" "$@"
  cmake --build "$folder" --parallel 2
  expect '\b5$' cmake --build "$folder" --target say_hello
  expect '^count 42$' "$folder/store_only"
}

check_extras() {
  expect '^id 42$' "$1"
  expect '^my log: ' "$1"
}

check_plugin() {
  for host in host exporting_host; do expect "$1" "out/$host" "$work/out/libplugin.so"; done
}

case $case_name in
  find_package)
    install_from "$build"
    build_consumer out -DCMAKE_PREFIX_PATH="$work/prefix"
    build_consumer out -DWITH_EXTRAS=ON -DWITH_PLUGIN=ON
    check_extras out/extras
    if [[ -n $(find prefix -name librollcall.a) ]]; then
      check_plugin '^error: .*libplugin.so. each hold a copy of rollcall.*BUILD_SHARED_LIBS=ON'
    fi
    capnp compile -o- prefix/share/rollcall/schema/*.capnp >/dev/null
    ;;

  pkg_config)
    install_from "$build"
    libraries=$(dirname "$(find "$work/prefix" -name pkgconfig)")
    export PKG_CONFIG_PATH=$libraries/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    compile() {
      local program=$1 flags
      shift
      read -ra flags < <(pkg-config --cflags --libs "$@")
      "$CXX" -std=c++20 "consumer/$program.cpp" -o "$program" "${flags[@]}" -Wl,-rpath,"$libraries"
    }
    compile hello rollcall
    expect '\b5$' prefix/bin/rollcall run -n 2 -- ./hello
    compile store_only rollcall-store
    expect '^count 42$' ./store_only
    ;;

  deb)
    require dpkg-shlibdeps
    cpack --config "$build/CPackConfig.cmake" -B "$work"
    for needed in libcapnp-dev libspdlog-dev libssl-dev 'libcapnp-[0-9]' 'libssl[0-9]' 'libspdlog[0-9]' libc6; do
      expect "(^|, )$needed" dpkg-deb --field rollcall_*.deb Depends
    done
    for file in bin/rollcall include/rollcall/rollcall.h 'lib.*/librollcall\.(a|so)' 'lib.*/librollcall_store\.(a|so)' \
      'lib.*/rollcall-config.cmake' 'lib.*/rollcall.pc' share/rollcall/schema/handshake.capnp \
      share/doc/rollcall/docs/building.md; do
      expect " root/root .* \./usr/$file( |$)" dpkg-deb --contents rollcall_*.deb
    done
    dpkg-deb --extract rollcall_*.deb root
    expect '^rollcall$' ls root/usr/bin
    [[ $(find root/usr/bin -type f | wc -l) == 1 ]]
    build_consumer out -DCMAKE_PREFIX_PATH="$work/root/usr"
    ;;

  # FetchContent goes through add_subdirectory. This one build also covers shared libraries, installed too.
  fetch_content)
    require git
    mkdir origin
    cp -r "$source"/{CMakeLists.txt,cmake,docs,include,schema,src} origin
    git -C origin init --quiet --initial-branch=main
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --quiet -m Copy
    build_consumer fetched -DROLLCALL_URL="file://$work/origin" -DBUILD_SHARED_LIBS=ON -DROLLCALL_INSTALL=ON
    expect '^CMAKE_BUILD_TYPE:STRING=$' cat fetched/CMakeCache.txt # The parent's choices are left alone.
    install_from fetched
    rm -r fetched
    build_consumer out -DCMAKE_PREFIX_PATH="$work/prefix" -DWITH_EXTRAS=ON -DWITH_PLUGIN=ON
    check_plugin '^plugin 42$'
    expect "$work/prefix/.*librollcall\.so" ldd out/hello
    check_extras out/extras
    ;;

  *)
    echo "There is no case '$case_name'"
    exit 1
    ;;
esac
