#!/bin/bash
# needs: perl
# Nested hashes, regexes, string eval, ithreads and fork.
source "$(dirname "$0")/../workload.bash"

$WRAP perl - <<'PERL'
use strict; use warnings; use threads;
use Digest::MD5 'md5_hex'; use Storable 'dclone';

sub churn {
    my ($seed, %seen) = @_;
    $seen{join '-', ($_ * $seed) =~ /(\d\d?)/g}++ for 1 .. 60000;
    return md5_hex(map "$_$seen{$_}", sort keys %seen);
}
print $_->join, "\n" for map threads->create(\&churn, $_), 3, 7, 11;

my %live;
for my $i (1 .. 300000) {
    $live{'k' . $i * 7919 % 120011} = { id => $i, list => [split //, $i % 1000], text => 'x' x ($i % 200) };
}
my $sum = 0;
$sum += (eval "sub { $_ * length q($_) }")->() for 1 .. 20000;
my $copy = dclone(\%live);
print "$sum ", md5_hex(map "$_ $copy->{$_}{id} @{$copy->{$_}{list}}", sort keys %$copy), "\n";
defined(my $child = open my $pipe, '-|') or die "fork: $!";
if (!$child) { print churn(13), "\n"; exit }
print <$pipe>;
close $pipe or die "child failed: $?";
PERL
