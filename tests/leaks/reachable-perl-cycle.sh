#!/bin/bash
# needs: perl
# Reachable growth: Perl reference cycles stay reachable through the interpreter's arenas.
# usage: [WRAP=prefix] reachable-perl-cycle.sh [iterations]
source "$(dirname "$0")/../workload.bash"
n=${1:-200000}

# shellcheck disable=SC2016 # The inner program expands these.
$WRAP perl -e 'for (1 .. $ARGV[0]) { my $node = { text => "x" x 1000 }; $node->{self} = $node } print "$ARGV[0]\n"' "$n"
