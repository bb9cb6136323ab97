#!/bin/bash
# needs: ruby
# Hashes and strings, Marshal and JSON, threads, fibers and fork.
source "$(dirname "$0")/../workload.bash"

$WRAP ruby - <<'RUBY'
require "digest"
require "json"

def churn(seed)
  rows = Enumerator.new { |out| 15_000.times { |i| out << { "id" => i * seed, "text" => "row #{i} " * 8 } } }
  copy = JSON.parse(JSON.generate(Marshal.load(Marshal.dump(Array.new(15_000) { rows.next }))))
  Digest::MD5.hexdigest(copy.map { |row| row["text"].gsub(/\d+/) { |n| n.to_i + row["id"] } }.join)
end

live = {}
300_000.times { |i| live["key#{i * 7919 % 100_003}"] = [i, "v" * (50 + i % 200), Array.new(8, i)] }
puts (1..4).map { |seed| Thread.new { churn(seed) } }.map(&:value)
$stdout.flush
abort "child failed" unless Process.wait2(fork { puts churn(5) }).last.success?
GC.start
puts Digest::SHA256.hexdigest(live.sort.to_s)
RUBY
