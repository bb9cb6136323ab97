#!/bin/bash
# needs: g++ libtbb-dev
# Hides pointers: oneTBB keeps each segment's address minus the index of its first element.
source "$(dirname "$0")/../workload.bash"

g++ -O1 -x c++ - -o sum -ltbb <<'CPP'
#include <tbb/concurrent_vector.h>
#include <cstdio>
#include <map>
int main() {
  tbb::concurrent_vector<long, std::allocator<long>> numbers;
  std::map<long, long> churn;
  long sum = 0;
  for (long i = 0; i < 4000000; i++) numbers.push_back(i), churn[i * 7919 % 1000003] += i;
  for (long n : numbers) sum += n;
  std::printf("%ld %zu\n", sum, churn.size());
}
CPP
$WRAP ./sum
