#!/bin/bash
# needs: g++
# Compiles a template-heavy file; cc1plus keeps malloc pointers in its own garbage-collected pages.
source "$(dirname "$0")/../workload.bash"

cat >work.cc <<'CXX'
#include <map>
#include <regex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

template <int N> struct Tag { int value = N; };
template <int N> int fill(const std::string &key) {
  std::map<std::string, std::vector<std::variant<Tag<N>, std::string>>> table;
  table[key].emplace_back(Tag<N>{});
  return std::get<0>(table[key].front()).value;
}
template <int... N> int fill_all(const std::string &key, std::integer_sequence<int, N...>) {
  return (fill<N>(key) + ...);
}
int run(const std::string &key) {
  return std::regex_match(key, std::regex("[a-z]+")) + fill_all(key, std::make_integer_sequence<int, 6>{});
}
CXX
$WRAP g++ -std=c++17 -O0 -frandom-seed=1 -c work.cc
sha256sum work.o
