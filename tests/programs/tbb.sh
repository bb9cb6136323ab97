#!/bin/bash
# needs: g++ libtbb-dev
# Hides pointers: oneTBB keeps each segment's address minus the index of its first element.
source "$(dirname "$0")/../workload.bash"

g++ -O1 -x c++ - -o sum -ltbb <<'CPP'
#include <tbb/concurrent_unordered_set.h>
#include <tbb/concurrent_vector.h>
#include <cstdio>
#include <map>
#include <vector>

template <int kWords, int kAlignment = 8>
struct alignas(kAlignment) Element { long words[kWords]; };

// Short and long tables, with first blocks of several sizes.
template <class T>
struct Vectors {
  std::vector<tbb::concurrent_vector<T, std::allocator<T>>> all{200};
  Vectors() {
    for (long i = 0; i < 200; i++) {
      all[i].reserve(i % 5 * i % 9);
      for (long n = 0; n < (i % 20 ? i % 23 : 700); n++) all[i].push_back({{n + i}});
    }
  }
  ~Vectors() {
    long sum = 0;
    for (auto& vector : all) for (T& element : vector) sum += element.words[0];
    std::printf("%ld\n", sum);
  }
};

int main() {
  Vectors<Element<1>> a; Vectors<Element<3>> b; Vectors<Element<25>> c; Vectors<Element<8, 64>> d;
  // Its segments are made on demand, so its table has gaps.
  using Set = tbb::concurrent_unordered_set<long, std::hash<long>, std::equal_to<>, std::allocator<long>>;
  std::vector<Set> sets(300, Set(4096));
  for (long i = 0; i < 300; i++) sets[i].insert(i * i);
  tbb::concurrent_vector<long, std::allocator<long>> numbers;
  std::map<long, long> churn;
  long sum = 0;
  for (long i = 0; i < 4000000; i++) numbers.push_back(i), churn[i * 7919 % 1000003] += i;
  for (long n : numbers) sum += n;
  for (long i = 0; i < 300; i++) sum += sets[i].count(i * i);
  std::printf("%ld %zu\n", sum, churn.size());
}
CPP
$WRAP ./sum
